"""How many workloads get an aligned placement, against the kubelet's rule and an exact solver."""

import random

import numpy
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.table import row
from numapin.model.config import Config, Pool
from numapin.model.idset import IdSet
from numapin.model.machine import Core, Device, Machine, Node
from numapin.model.quantity import GI
from numapin.model.request import Request
from numapin.plan.planner import Planner

NODES, CPUS, TRACES = 8, 16, 20
POOLS = (Pool("gpu", drivers=("gpu",)), Pool("vf", drivers=("vf",)))
MACHINE = Machine(
    tuple(
        Node(n, "ram", IdSet.of(range(n * CPUS, (n + 1) * CPUS)), 64 * GI, {}) for n in range(NODES)
    ),
    tuple(Core(IdSet.of([cpu]), cpu // CPUS, cpu // CPUS // 4, -1) for cpu in range(NODES * CPUS)),
    tuple(
        tuple(10 if a == b else 12 if a // 4 == b // 4 else 32 for b in range(NODES))
        for a in range(NODES)
    ),
    (
        *(Device(f"gpu{node}", node, driver="gpu") for node in range(NODES)),
        *(Device(f"vf{node}.{n}", node, driver="vf") for node in (1, 5) for n in range(8)),
    ),
)


def arrival(rng, name):
    cpus = rng.choice([1, 2, 2, 4, 4, 6, 8])
    devices = rng.choices([{}, {"vf": 1}, {"gpu": 1}, {"gpu": 2}], [70, 15, 10, 5])[0]
    return Request(
        str(name), cpus * 1000, memory_bytes=cpus * rng.randint(1, 5) * GI, devices=devices
    )


def admitted(trace, rule):
    """`trace` has each request with the turn at which it leaves."""
    planner, running, count = Planner(MACHINE, Config(rule=rule, pools=POOLS)), [], 0
    for turn, (request, leaves) in enumerate(trace):
        running = [(until, held) for until, held in running if until > turn]
        if placement := planner.attempt(request, [held for _, held in running]):
            running.append((leaves, placement.holding()))
            count += 1
    return count


def optimum(requests):
    """Knows the whole trace, and may turn anyone away. It picks a home, and a second GPU."""
    inventory = Planner(MACHINE, Config(pools=POOLS)).inventory
    rows = []

    def at_most(limit, cells, least=-numpy.inf):
        weights = numpy.zeros((2, len(requests), NODES))
        for cell, weight in cells:
            weights[cell] = weight
        rows.append(LinearConstraint(weights.ravel(), least, limit))

    numbered = list(enumerate(requests))
    for r, request in numbered:
        at_most(1, [((0, r), 1)])
        at_most(0, [((1, r), 1), ((0, r), -(request.devices.get("gpu") == 2))], least=0)
    for n, node in enumerate(MACHINE.nodes):
        at_most(
            len(node.cpus & inventory.grantable),
            [((0, r, n), q.millicpus // 1000) for r, q in numbered],
        )
        at_most(
            inventory.memory[0][n] // GI, [((0, r, n), q.memory_bytes // GI) for r, q in numbered]
        )
        at_most(8 * (n in (1, 5)), [((0, r, n), "vf" in q.devices) for r, q in numbered])
        at_most(1, [((side, r, n), "gpu" in q.devices) for r, q in numbered for side in (0, 1)])
    homes = numpy.repeat([-1, 0], len(requests) * NODES)
    result = milp(
        homes, constraints=rows, integrality=1, bounds=Bounds(0, 1), options={"time_limit": 20}
    )
    return int(1e-6 - result.mip_dual_bound)  # never below the optimum, even if time ran out


def report():
    rng = random.Random(1)
    traces = [
        [(arrival(rng, t), t + rng.expovariate(1 / 32)) for t in range(300)] for _ in range(TRACES)
    ]
    ours, kubelets = (
        sum(admitted(trace, rule) for trace in traces) for rule in ("nested", "kubelet")
    )
    row(
        f"admitted of {300 * TRACES} that come and go",
        f"{ours}; kubelet rule {kubelets}",
        "more",
        ours > kubelets,
    )
    for load in (1, 1.5):
        ours = best = 0
        for _ in range(TRACES):
            requests = []
            while sum(request.millicpus for request in requests) < load * NODES * CPUS * 1000:
                requests.append(arrival(rng, len(requests)))
            ours += admitted([(request, numpy.inf) for request in requests], "nested")
            best += optimum(requests)
        gap = 1 - ours / best
        row(
            f"admitted, arriving only, {load:.0%} of the CPUs",
            f"{ours}; optimum {best}; {gap:.1%} fewer",
            "3%",
            gap <= 0.03 if load == 1 else None,
        )
