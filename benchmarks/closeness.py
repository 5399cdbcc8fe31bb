"""What choosing by the PCIe tree costs, and how many requests get a pair under one switch."""

import random
import timeit

import numpy
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.table import duration, row
from numapin.model.config import Config, Pool
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Core, Device, Machine, Node
from numapin.model.pcie import Distance, spread
from numapin.model.quantity import GI
from numapin.model.request import ACROSS_NODES, Request
from numapin.plan.planner import Planner

CONFIG = Config(pools=(Pool("gpu", drivers=("gpu",)), Pool("vf", drivers=("vf",))))
CPUS, TRACES = 64, 100


def server(switches, empty_nodes=0):
    """Of two nodes. Each switch is its node, its GPUs and its VFs."""
    nodes = [
        Node(n, "ram", IdSet.of(range(n * CPUS, (n + 1) * CPUS)), 512 * GI, {}) for n in (0, 1)
    ]
    nodes += (Node(2 + n, "empty", EMPTY, 0, {}) for n in range(empty_nodes))
    cores = tuple(Core(IdSet.of([cpu]), cpu // CPUS, cpu // CPUS, -1) for cpu in range(2 * CPUS))
    devices = (
        Device(
            f"{kind}{s}.{n}",
            node,
            pci_class,
            driver=kind,
            pcie_root=f"root{s}",
            pcie_path=(f"port{s}", f"up{s}", f"down{s}{kind}{n}"),
        )
        for s, (node, gpus, vfs) in enumerate(switches)
        for kind, count, pci_class in (("gpu", gpus, 0x030200), ("vf", vfs, 0x020000))
        for n in range(count)
    )
    return Machine(tuple(nodes), cores, None, tuple(devices))


def without_tree(machine):
    return machine._replace(
        devices=tuple(d._replace(pcie_root=None, pcie_path=()) for d in machine.devices)
    )


def speed():
    request = Request(
        "w",
        96_000,
        memory_bytes=256 * GI,
        devices={"gpu": 8, "vf": 8},
        policy="best-effort",
        options={ACROSS_NODES: True},
    )
    for name, vfs, empty in (
        ("8 of 8 NICs", 2, 0),
        ("8 of 32 VFs", 8, 0),
        ("8 of 32 VFs, 34 nodes", 8, 32),
    ):
        machine, times = server([(s // 2, 2, vfs) for s in range(4)], empty), []
        for own, asked in (
            (machine, request._replace(closeness="switch")),
            (without_tree(machine), request),
        ):
            planner = Planner(own, CONFIG)
            assert planner.attempt(asked, [])
            times.append(
                min(timeit.repeat(lambda p=planner, r=asked: p.attempt(r, []), number=20)) / 20
            )
        ours, blind = times
        measured = f"{duration(ours)}; without the tree {duration(blind)}; {ours / blind:.1f}x"
        row(f"8 GPUs and {name}", measured, "3x", ours <= 3 * blind)


def paired(machine, planned_on, requests):
    planner, held, count = Planner(planned_on, CONFIG), [], 0
    for request in requests:
        if found := planner.attempt(request, held):
            held.append(found.holding())
            kinds = [
                [machine.by_address[d.pci_address] for d in found.devices if d.pool == pool]
                for pool in ("gpu", "vf")
            ]
            count += spread(kinds) <= Distance.PXB
    return count


def optimum(switches, requests):
    """It knows the whole trace, and gives each request one switch or nothing."""
    rows = [LinearConstraint(numpy.kron(numpy.eye(len(requests)), numpy.ones(len(switches))), 0, 1)]
    for column, pool in ((1, "gpu"), (2, "vf")):
        amounts = numpy.kron(
            [request.devices[pool] for request in requests], numpy.eye(len(switches))
        )
        rows.append(LinearConstraint(amounts, 0, [switch[column] for switch in switches]))
    return round(
        -milp(
            -numpy.ones(len(requests) * len(switches)),
            constraints=rows,
            integrality=1,
            bounds=Bounds(0, 1),
        ).fun
    )


def pairs(overloaded):
    """Requests come until they want each GPU that has a NIC under its switch, or every GPU."""
    rng, totals = random.Random(16), numpy.zeros(3, int)
    for _ in range(TRACES):
        switches = [(s // 2, rng.choice([2, 2, 4]), rng.choice([0, 2, 4, 8])) for s in range(4)]
        switches[0] = (0, switches[0][1], switches[0][2] or 2)  # so that some pair is possible
        machine, requests = server(switches), []
        while sum(request.devices["gpu"] for request in requests) < sum(
            s[1] for s in switches if s[2] or overloaded
        ):
            gpus = rng.choice([1, 1, 1, 2])
            requests.append(
                Request(f"w{len(requests)}", 4000 * gpus, devices={"gpu": gpus, "vf": 1})
            )
        ours, blind = (paired(machine, own, requests) for own in (machine, without_tree(machine)))
        totals += ours, optimum(switches, requests), blind
    ours, best, blind = totals
    measured = f"{ours}; optimum {best}; {1 - ours / best:.1%} fewer; with no tree {blind}"
    row(f"same-switch pairs{', overloaded' * overloaded}", measured, "3%", ours >= 0.97 * best)


def report():
    speed()
    pairs(overloaded=False)
    pairs(overloaded=True)
