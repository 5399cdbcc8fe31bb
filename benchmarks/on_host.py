"""The planner's benchmarks. docs/performance.md has the method and the figures."""

import compileall
import json
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks import admissions, closeness, extender, rebalancing
from benchmarks.table import duration, row
from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.lifecycle.placing import place_pid
from numapin.lifecycle.releasing import release
from numapin.model.request import Request
from tests.machines import Sysfs
from tests.sim.server import Server

PROJECT = Path(__file__).parents[1]
LARGE_MACHINE = PROJECT.parent / "shared/machines/256ia64-64n2s2c.tar.bz2"


class Timings:
    def __init__(self, solver, nodes, cases, *flags):
        command = [PROJECT / "build/fit_bench", solver, str(nodes), str(cases), *flags]
        lines = [line.split() for line in subprocess.check_output(command, text=True).splitlines()]
        self.seconds = [float(line[0]) / 1e9 for line in lines]
        self.answers = [(line[1], line[3]) for line in lines]
        self.median, self.worst = median(self.seconds), max(self.seconds)
        self.optimal = sum(line[2] == "1" for line in lines) / cases
        self.refused = sum(line[1] == "0" for line in lines) / cases

    def __str__(self):
        return f"median {duration(self.median)}, worst {duration(self.worst)}"


def against_baselines():
    for nodes, solver, cases, target in (
        (8, "a", 30, 1_000_000),
        (8, "b", 900, 20),
        (16, "b", 900, 1000),
    ):
        ours, theirs = Timings("kubelet", nodes, cases), Timings(solver, nodes, cases)
        assert ours.answers == theirs.answers, "fit and the baseline disagree"
        ratio = theirs.median / ours.median
        row(f"{nodes} nodes, {cases} cases: fit", f"{ours}; {ours.refused:.0%} refused")
        row(
            f"  baseline {solver.upper()}",
            f"{theirs}; {ratio:,.0f}x",
            f"{target:,}x",
            ratio >= target,
        )


def scaling():
    base = Timings("nested", 8, 900)
    row("nested rule, 8 nodes", base)
    for nodes, cases, target in ((64, 900, 20), (1024, 300, 1000)):
        ours = Timings("nested", nodes, cases)
        ratio = ours.median / base.median
        row(f"  {nodes} nodes", f"{ours}; {ratio:.1f}x", f"{target}x", ratio <= target)
        row(
            "    proven optimal",
            f"{ours.optimal:.1%}",
            "99%",
            ours.optimal >= 0.99 if nodes == 64 else None,
        )
    for nodes, cases, *flags in (
        (64, 900, "mesh"),
        (64, 300, "wide"),
        (64, 120, "wide", "mesh"),
        (1024, 24, "wide"),
    ):
        ours = Timings("nested", nodes, cases, *flags)
        row(f"  {nodes} nodes, {' and '.join(flags)}", f"{ours}; {ours.optimal:.1%} optimal")


def in_turns(*works, rounds=41):
    """The median time of each, taken alternately so that all see the same machine."""
    taken = [[] for _ in works]
    for _ in range(rounds):
        for times, work in zip(taken, works, strict=True):
            began = time.perf_counter()
            work()
            times.append(time.perf_counter() - began)
    return map(median, taken)


def process(*command):
    return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def reading(folder):
    if not LARGE_MACHINE.exists():
        return row("reading 256 CPUs", f"left out: {LARGE_MACHINE.name} is not in ../shared")
    with tarfile.open(LARGE_MACHINE) as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder)
    (root,) = Path(folder).iterdir()
    lstopo = process("lstopo-no-graphics", "--input", root, "--no-io")
    ours, theirs = in_turns(lambda: read_machine(Folder(str(root))), lstopo)
    measured = f"{duration(ours)}; lstopo {duration(theirs)}; {ours / theirs:.2f}x"
    return row("reading 256 CPUs", measured, "1x", ours <= theirs)


def starting(folder):
    compileall.compile_dir(PROJECT / "agent", quiet=1)  # as an installation does
    root = Sysfs(folder).times(2, cores=16, threads=2).nic("eth0", 1, 1, vfs=8).root
    plan = (Path(sys.executable).with_name("numapin"), "plan", "--cpus", "1", "--memory", "1Gi")
    live, snapshot, python = in_turns(
        process(*plan, "--policy", "best-effort"),
        process(*plan, "--vf", "eth0=1", "--from", root),
        process(sys.executable, "-c", "pass"),
    )
    for name, ours in (("this host", live), ("64 CPUs and 8 VFs", snapshot)):
        measured = f"{duration(ours)}; python {duration(python)}; {ours / python:.1f}x"
        row(f"numapin plan, {name}", measured, "8x", ours <= 8 * python)


def planning_many(folder):
    """Whole commands. Most workloads are shared; the exclusive ones fill the machine, and go on."""
    root = Sysfs(f"{folder}/machine").times(2, cores=16, threads=2, memory=256 << 30).root

    def plan(count):
        cpus = ("10m" if n % 10 else 1 + n // 10 % 3 for n in range(count))
        requests = [{"name": f"w{n}", "cpus": c, "memory": "8Mi"} for n, c in enumerate(cpus)]
        (file := Path(f"{folder}/{count}.json")).write_text(json.dumps(requests))
        command = [Path(sys.executable).with_name("numapin"), "plan", "-f", file, "--from", root]

        def work():
            lines = subprocess.run(command, capture_output=True, text=True).stdout
            assert f"w{count - 1}: fits" in lines

        return work

    many, few = in_turns(plan(10_000), plan(1000), rounds=5)
    measured = f"{duration(many)}; 1,000 {duration(few)}; {many / few:.1f}x"
    row("numapin plan, 10,000 workloads", measured, "12x", many <= 12 * few)


def cycles(count=10_000):
    """One process that claims and releases on the simulated host, as a daemon would."""
    resident = []
    with Server() as server:
        workload = server.host.spawn()
        for turn in range(1, count + 1):
            request = Request(f"c{turn}", 500 if turn % 10 else 2000).classified()
            with server.session() as session:
                place_pid(session, request, workload.pid)
            with server.session() as session:
                assert release(session, request.name).changed
            if turn % (count // 10) == 0:
                resident.append(psutil.Process().memory_info().rss)
    measured = " ".join(f"{size / 1e6:.1f}" for size in resident) + " MB"
    row(
        f"resident over {count} simulated claims",
        measured,
        "flat",
        resident[-1] < 1.03 * resident[1],
    )


if __name__ == "__main__":
    for part in (reading, starting, planning_many):
        with tempfile.TemporaryDirectory() as scratch:
            part(scratch)
    cycles()
    admissions.report()
    rebalancing.report()
    closeness.report()
    extender.report()
    scaling()
    against_baselines()
