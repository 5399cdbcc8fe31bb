"""How long the scheduler's extender takes to filter a cluster for one pod."""

import json
import random
import tempfile
import time
from statistics import median

from benchmarks.table import duration, row
from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.integrations.kubernetes import nrt
from numapin.model.config import Config
from numapin.model.hosts import HostState
from numapin.model.idset import IdSet
from numapin.model.placement import Holding
from numapin.service.extender import Extender
from tests.machines import Sysfs
from tests.test_extender import pod

TIMEOUT_SECONDS = 5  # the scheduler's default


def filtering(machine, count):
    """For a pod unlike the one before it, and for its replica.

    Each node has 64 CPUs, and holds its own seeded share of them.
    """
    rng, extender, names = random.Random(17), Extender(None), [f"n{n}" for n in range(count)]
    for name in names:
        cores = rng.sample(machine.cores[1:], rng.randrange(32))
        holdings = (Holding(f"w{n}", IdSet(core.cpus.mask)) for n, core in enumerate(cores))
        topology = nrt.topology(HostState(name, machine, Config(), tuple(holdings)))
        extender.topology_changed(topology, False)
    times = []
    for turn in range(10):
        call = json.dumps({"Pod": pod(f"p{turn}", 8 + turn // 2 * 2), "NodeNames": names})
        began = time.process_time()
        answer = json.loads(json.dumps(extender.filter(json.loads(call))))
        times.append(time.process_time() - began)
        assert answer["NodeNames"] and answer["FailedNodes"]
    return median(times[::2]), median(times[1::2])


def report():
    with tempfile.TemporaryDirectory() as folder:
        Sysfs(folder).times(2, cores=16, threads=2, memory=256 << 30)
        machine = read_machine(Folder(folder))
    (few, replica), (many, _) = filtering(machine, 1000), filtering(machine, 5000)
    share = f"{duration(few)}; {few / TIMEOUT_SECONDS:.2f} of the timeout"
    row("extender, 1,000 nodes", share, "0.1", few <= TIMEOUT_SECONDS / 10)
    row("the same, for a replica", duration(replica), "500 ms", replica <= TIMEOUT_SECONDS / 10)
    row("extender, 5,000 nodes", f"{duration(many)}; {many / few:.1f}x", "5.5x", many <= 5.5 * few)
