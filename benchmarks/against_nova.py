"""Fitting cells beside Nova's own function, and `schedule` on growing fleets."""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.table import duration, row
from numapin.integrations.openstack.provider_tree import export
from numapin.model.config import Config
from numapin.model.hosts import HostState
from numapin.model.machine import Device
from numapin.model.placement import Holding, MemoryGrant
from numapin.model.quantity import GI
from numapin.model.request import Request
from numapin.plan.planner import Planner
from tests.guests import POOLS, machine_of, random_host
from tests.openstack.peers import case_for_nova, nova

PATIENCE = 60
SPEC = {"hw:numa_nodes": "8", "hw:cpu_policy": "dedicated", "hw:mem_page_size": str(GI)}
GUEST = Request("vm", 64_000, memory_bytes=64 * GI, spec=SPEC)
WITH_VFS = GUEST._replace(
    devices={"a": 2, "b": 2}, spec=SPEC | {"hw:pci_numa_affinity_policy": "required"}
)


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def fitting():
    devices = [
        Device(f"0000:{node:02x}:00.{n}", node, driver=pool)
        for pool, node in (("a", 3), ("b", 12))
        for n in range(8)
    ]
    machine = machine_of(16, 8, 2, lambda: {GI: 16}, devices, per_socket=8)
    reserved = machine.cores[0].cpus
    planner, rng = Planner(machine, Config(reserved_cpus=reserved, pools=POOLS)), random.Random(1)
    with nova() as ask:
        for name, request, roomy in (
            ("an empty host", GUEST, 16),
            ("an empty host, with VFs of two NICs", WITH_VFS, 16),
            ("14 nodes have pages left", GUEST, 14),
            ("8 nodes have pages left", GUEST, 8),
            ("7 nodes have pages left", GUEST, 7),
        ):
            full = rng.sample(range(16), 16 - roomy)
            held = [Holding("earlier", memory=tuple(MemoryGrant(n, GI, 12 * GI) for n in full))]
            case = case_for_nova(planner, request, held, reserved) | {"patience": PATIENCE}
            ours, theirs = [], []
            while len(theirs) < 21 and sum(theirs) < 10:
                answer = ask(case)
                theirs.append(answer["seconds"])
                ours += [timed(lambda r=request, h=held: planner.attempt(r, h)) for _ in range(20)]
            assert answer["fits"] in (None, planner.attempt(request, held) is not None)
            ratio, over = median(theirs) / median(ours), "over " * (answer["fits"] is None)
            measured = f"{duration(median(ours))}; Nova {over}{duration(median(theirs))}"
            row(f"8 cells: {name}", f"{measured}; {over}{ratio:,.0f}x", "100x", ratio >= 100)


def scheduling():
    rng, flags = random.Random(1), ["--cpus", "4", "--memory", "2Gi", "--spec", "hw:numa_nodes=2"]
    with tempfile.TemporaryDirectory() as folder:
        for number in range(10_000):
            machine, config, holdings = random_host(rng)
            text = json.dumps(export(HostState(f"h{number}", machine, config, tuple(holdings))))
            Path(folder, f"{number}.json").write_text(text)

        def run(count):
            files = [f"{number}.json" for number in range(count)]
            command = [sys.executable, "-m", "numapin", "schedule", "--json", *flags, *files]
            return timed(
                lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True)
            )

        turns = [[run(count) for count in (1000, 10_000)] for _ in range(3)]
    few, many = map(median, zip(*turns, strict=True))
    measured = f"{duration(many)}; 1,000 hosts {duration(few)}; {many / few:.1f}x"
    row("schedule, 10,000 hosts", measured, "10x, and a tenth", many <= 11 * few)


if __name__ == "__main__":
    fitting()
    scheduling()
