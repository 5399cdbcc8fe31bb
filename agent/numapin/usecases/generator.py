"""systemd's generator: what makes a file in workloads.d enough."""

import os

from numapin.host import cgroups
from numapin.inputs.declared import drop_in, read_declared
from numapin.usecases.site import Site, program

DROP_IN = "50-numapin.conf"


def generate(site: Site, folder: str) -> None:
    """A generator may not talk to any process, so this only arranges for the claim."""
    for entry in read_declared(site.workloads_dir):
        if entry.unit:
            command = [*program(), "hook", "unit"]
            os.makedirs(f"{folder}/{entry.unit}.d", exist_ok=True)
            with open(f"{folder}/{entry.unit}.d/{DROP_IN}", "w", encoding="utf-8") as file:
                file.write(
                    drop_in(entry.unit, command, site.run_dir, not cgroups.has_remote_partitions())
                )
