"""Which host numapin works on, and where its config and its state are."""

import os
import sys
from typing import NamedTuple

from numapin.host.seam import Host
from numapin.ledger.folders import Folders
from numapin.model.config import Config

CONFIG = "/etc/numapin/config.toml"
STATE_DIR = "/var/lib/numapin"
RUN_DIR = "/run/numapin"
RELAY = "/usr/libexec/numapin/relay"


def program() -> list[str]:
    """How another process can start this same numapin."""
    path = os.path.abspath(sys.argv[0])
    return [sys.executable, "-m", "numapin"] if path.endswith(".py") else [path]


class Site(NamedTuple):
    """None is the default place."""

    host: Host
    config_file: str | None = None
    state: str | None = None

    @property
    def config_path(self) -> str:
        return self.config_file or CONFIG

    @property
    def workloads_dir(self) -> str:
        return os.path.join(os.path.dirname(os.path.abspath(self.config_path)), "workloads.d")

    @property
    def folders(self) -> Folders:
        state_dir = os.path.abspath(self.state or STATE_DIR)
        return Folders(state_dir, RUN_DIR if state_dir == STATE_DIR else f"{state_dir}/run")

    def read_config(self) -> Config:
        if not self.config_file and not os.path.lexists(CONFIG):
            return Config()
        from numapin.inputs.config import read_config

        return read_config(self.config_path)

    def container_hook(self, name: str) -> list[str]:
        """The createRuntime hook that enforces the grant of this name."""
        places = {"config": self.config_file, "state-dir": self.state}
        flags = [f"--{flag}={os.path.abspath(path)}" for flag, path in places.items() if path]
        if not flags and os.path.exists(RELAY):
            return [RELAY, "container", name]
        return [*program(), "hook", *flags, "container", name]
