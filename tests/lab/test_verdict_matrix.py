"""Where data lives, how it is read and how packets arrive, crossed with what is remote."""

import random
from itertools import cycle
from typing import NamedTuple

import pytest

from tests.lab import paths

pytestmark = [pytest.mark.lab, pytest.mark.shapes("two-node")]

FOLDERS = {"shm": "/dev/shm", "tmpfs": "/run/test", "disk": "/var/tmp"}
READERS = {
    "mapped": "map {} 8 browse -1",
    "windows": "map {} 1 browse -1",
    "held": "pread {}",
    "reopened": "reopen {}",
    "sendfile": "sendfile {}",
    "remapped": "remap {}",
    "overwritten": "pwrite {}",
}
DATA = [
    ("anonymous", "buffer 8 browse 1"),
    ("hugepages", "huge 8 browse 1"),
    *((place, reader) for place in FOLDERS for reader in READERS),
]
ARRIVALS = [(path, protocol) for path in paths.PATHS for protocol in ("udp", "tcp")]
REMOTE = ("nothing", "data", "NIC", "IRQ")
POOLS = "/sys/devices/system/node/node{0,1}/hugepages/hugepages-2048kB/nr_hugepages"


class Cell(NamedTuple):
    remote: str
    place: str
    reader: str
    path: str
    protocol: str


def cells():
    """Under each kind of remoteness, every kind of data and every kind of arrival comes up."""
    seeded, columns = random.Random(13), []
    for remote in REMOTE:
        data, arrivals = seeded.sample(DATA, len(DATA)), seeded.sample(ARRIVALS, len(ARRIVALS))
        columns.append([Cell(remote, *d, *a) for d, a in zip(data, cycle(arrivals))])
    return [cell for row in zip(*columns, strict=True) for cell in row]


def verdicts(host, cell):
    """Of the checks of its data, and of its traffic."""
    node = int(cell.remote != "NIC")
    home = node ^ (cell.remote == "data")
    steps, policy, file = cell.reader, f"--membind {home}", ""
    if cell.place in FOLDERS:
        file = f"{FOLDERS[cell.place]}/data"
        host.run(f"numactl {policy} dd if=/dev/zero of={file} bs=1M count=8 status=none")
        steps, policy = READERS[cell.reader].format(file), f"--membind {node}"
    prefix = f"{paths.entering(cell.path)} numactl {policy} taskset -c {8 * node + 2}"
    pid = host.spawn("cell", f"{steps} receive echo ready sleep", prefix)
    host.run(paths.steer(cell.path, 4 if cell.remote == "IRQ" else 12))
    load = f"workload {'talk' if cell.protocol == 'tcp' else 'send'} {paths.address(cell.path)} 60"
    report = host.verify_pid(pid, f"ip netns exec peer {load}", seconds=0.6)
    host.run(f"kill {pid}; rm -f {file}")
    names = ("hugepages" if cell.place == "hugepages" else "memory", "access")
    return [report[name] for name in names], [report["traffic"]]


def check(host, chosen):
    host.run(f"echo 4 | tee {POOLS}")
    wrong, unmeasured = {}, {}
    try:
        for cell in chosen:
            data, traffic = verdicts(host, cell)
            remote = {"nothing": [], "data": data}.get(cell.remote, traffic)
            for one in (*data, *traffic):
                if one["verdict"] == ("ok" if one in remote else "failed"):
                    wrong[cell, one["name"]] = one
            found = {one["verdict"] for one in remote or (*data, *traffic)}
            if "failed" not in found and "not measured" in found:
                unmeasured[cell] = [one["summary"] for one in (*data, *traffic)]
    finally:
        host.run(f"pkill -f '^workload .*/run/test/cell' || true; echo 0 | tee {POOLS}")
    print(f"{len(chosen)} cells, of which these were not measured: {unmeasured}")
    assert not wrong, wrong
    assert len(unmeasured) <= len(chosen) / 10, unmeasured


def test_the_first_cells(networked):
    check(networked, cells()[:12])


@pytest.mark.slow
def test_all_cells(networked):
    check(networked, cells())
