#!/usr/bin/python3
"""crash claim|release|update|move PLACE-ARGUMENTS: SIGKILLs numapin before each step in turn.

After every kill, another claim must get nothing twice, and releasing both must put the host back.
An update or a move is killed at every third step, and must end at one whole grant.
Prints the number of steps. Forks instead of starting Python, which is slow here.
"""

import glob
import json
import os
import signal
import subprocess
import sys

import jeepney.io.blocking  # noqa: F401
import psutil  # noqa: F401
import pyroute2  # noqa: F401

from numapin.cli import commands, main
from numapin.enforce.live import LiveHost
from numapin.host.areas import data_by_node
from numapin.host.tree import LIVE
from numapin.integrations.systemd import manager
from numapin.ledger import saved, store
from numapin.ledger.opening import read_claims
from numapin.lifecycle.site import Site

FOLDERS = Site(LiveHost()).folders
STEPS = (
    (LiveHost, "write"),
    (LiveHost, "set_attribute"),
    (LiveHost, "migrate_pages"),
    (store.Ledger, "put"),
    (store.Ledger, "delete"),
    (os, "replace"),
    (saved, "write_whole"),
    (manager.Systemd, "_manager"),
    (manager.Systemd, "remove_drop_ins"),
)


def numapin(*arguments, die_at=None):
    """Returns whether it was killed."""
    if pid := os.fork():
        status = os.waitpid(pid, 0)[1]
        assert status == 0 or (die_at and os.WTERMSIG(status) == signal.SIGKILL), (
            arguments,
            status,
        )
        return status != 0
    taken, irq_writes = [], []

    def counted(step):
        def wrapper(*args):
            # The many IRQ masks are one loop: its first two turns stand for the rest.
            if is_irq := "proc/irq/" in str(args[1:2]):
                irq_writes.append(1)
            if not is_irq or len(irq_writes) <= 2:
                taken.append(1)
            if len(taken) == die_at:
                os.kill(os.getpid(), signal.SIGKILL)
            return step(*args)

        return wrapper

    for owner, name in STEPS:
        setattr(owner, name, counted(getattr(owner, name)))
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    os._exit(main.main(arguments))


def read(path):
    try:
        with open(path) as file:
            return file.read().strip()
    except OSError:
        return ""


def host():
    patterns = (
        "/sys/fs/cgroup/cpuset.cpus.effective",
        "/sys/fs/cgroup/*/cpuset.cpus.exclusive",
        "/proc/irq/*/smp_affinity_list",
        "/sys/devices/virtual/workqueue/cpumask",
    )
    state = {path: text for p in patterns for path in glob.glob(p) if (text := read(path))}
    state["masks"] = {pid: os.sched_getaffinity(int(pid)) for pid in PIDS}
    state["claims"] = [c.name for c in read_claims(FOLDERS, LIVE)]
    state["cgroups"] = sorted(glob.glob("/sys/fs/cgroup/**/numapin-*", recursive=True))
    state["drop-ins"] = glob.glob("/run/systemd/system.control/*/*")
    return state


def assert_nothing_twice():
    claims = read_claims(FOLDERS, LIVE)
    cpus = [cpu for claim in claims for cpu in claim.placement.cpus]
    vfs = [device.pci_address for claim in claims for device in claim.placement.devices]
    assert len(cpus) == len(set(cpus)) and len(vfs) == len(set(vfs)), claims
    rival = os.sched_getaffinity(sleeper.pid)
    assert all(rival.isdisjoint(os.sched_getaffinity(int(pid))) for pid in PIDS)


def assert_whole():
    (claim,) = (one for one in read_claims(FOLDERS, LIVE) if one.name == "victim")
    pid, cpus = int(sys.argv[3]), set(claim.placement.cpus)
    masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir(f"/proc/{pid}/task")]
    assert claim.state == "active" and masks[:2] == [cpus, {sorted(cpus)[1]}], (claim, masks)
    assert read(f"/sys/fs/cgroup{claim.cgroup}/cpuset.cpus.partition") == "root"
    sizes = data_by_node([pid], LIVE, ["anonymous"])
    assert set(+sizes) == set(claim.placement.mems), (claim, sizes)


CHANGES = {"update": ("update", "victim", "--cpus", "4"), "move": ("move", "victim")}
phase, place = sys.argv[1], ["place", "victim", *sys.argv[2:]]
PIDS = [read(path) for path in glob.glob("/run/test/*") if read(path).isdigit()]
sleeper = subprocess.Popen(["sleep", "3600"])
commands.parser_for("place")
before = host()
for step in range(1, 200, 3 if phase in CHANGES else 1):
    if phase in CHANGES:
        numapin(*place)
        cpu = sorted(os.sched_getaffinity(int(sys.argv[3])))[1]
        os.sched_setaffinity(thread := int(os.listdir(f"/proc/{sys.argv[3]}/task")[1]), {cpu})
        killed = numapin(*CHANGES[phase], die_at=step)
        numapin("release", "absent")
        assert_whole()
        os.sched_setaffinity(thread, range(64))
    elif phase == "claim":
        killed = numapin(*place, die_at=step)
    else:
        numapin(*place)
        killed = numapin("release", "victim", die_at=step)
    numapin("place", "rival", "--pid", str(sleeper.pid), *sys.argv[4:])
    assert_nothing_twice()
    numapin("release", "rival")
    numapin("release", "victim")
    after = host()
    assert after == before, (
        step,
        {k: (before.get(k), v) for k, v in after.items() if before.get(k) != v},
    )
    if not killed:
        break
sleeper.kill()
print(json.dumps(step - 1))
