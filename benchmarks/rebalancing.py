"""The moves that make room for a request, against an exact solver and against planning."""

import random
import time
from statistics import median

import numpy
from scipy.optimize import Bounds, LinearConstraint, milp

from benchmarks.table import duration, row
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.idset import IdSet
from numapin.model.machine import Core, Machine, Node
from numapin.model.quantity import GI
from numapin.model.request import Request
from numapin.plan.admission import Admissions
from numapin.plan.planner import Planner

NODES, HOSTS = 8, 200


def planner_of(cpus):
    nodes = (
        Node(n, "ram", IdSet.of(range(n * cpus, (n + 1) * cpus)), 4 * cpus * GI, {})
        for n in range(NODES)
    )
    cores = (Core(IdSet.of([cpu]), cpu // cpus, cpu // cpus, -1) for cpu in range(NODES * cpus))
    return Planner(Machine(tuple(nodes), tuple(cores), None), Config(policy="single-numa-node"))


def fragmented(planner, rng, count):
    """Each workload is on a node at random, and one in ten cannot move."""
    claims = []
    while len(claims) < count:
        cpus = rng.choice([1, 1, 2, 2, 4, 6])
        request = Request(
            f"w{len(claims)}",
            1000 * cpus,
            memory_bytes=cpus * rng.randint(1, 5) * GI,
            movable=rng.random() < 0.9,
        )
        held = [claim.holding() for claim in claims]
        if found := planner.attempt(request._replace(within=(rng.randrange(NODES),)), held):
            claims.append(Claim(request, found, "active", "process"))
    return claims


def too_large(planner, claims, more):
    taken = IdSet.union(claim.placement.cpus for claim in claims)
    cpus = more + max(
        len(n.cpus & planner.inventory.grantable - taken) for n in planner.machine.nodes
    )
    return Request("new", 1000 * cpus, memory_bytes=2 * cpus * GI)


def optimum(planner, claims, request):
    """It need not find an order for its moves, so it may even swap two workloads at once."""
    requests, inventory, rows = (
        [*(claim.request for claim in claims), request],
        planner.inventory,
        [],
    )
    costs, most = numpy.ones((len(requests), NODES)), numpy.ones((len(requests), NODES))
    costs[-1] = 0
    for index, claim in enumerate(claims):
        most[index] = claim.request.movable
        costs[index, claim.placement.mems.first], most[index, claim.placement.mems.first] = 0, 1
    rows.append(LinearConstraint(numpy.kron(numpy.eye(len(requests)), numpy.ones(NODES)), 1, 1))
    for amounts, limits in (
        (
            [r.millicpus // 1000 for r in requests],
            [len(n.cpus & inventory.grantable) for n in planner.machine.nodes],
        ),
        ([r.memory_bytes // GI for r in requests], [size // GI for size in inventory.memory[0]]),
    ):
        rows.append(LinearConstraint(numpy.kron(amounts, numpy.eye(NODES)), 0, limits))
    result = milp(costs.ravel(), constraints=rows, integrality=1, bounds=Bounds(0, most.ravel()))
    return round(result.fun) if result.success else None


def quality():
    planner, rng, cases, matched = planner_of(16), random.Random(14), 0, 0
    while cases < HOSTS:
        claims = fragmented(planner, rng, rng.randint(28, 36))
        request = too_large(planner, claims, rng.randint(1, 5))
        if (best := optimum(planner, claims, request)) is not None:
            room = Admissions(planner, claims).make_room(request)
            cases, matched = cases + 1, matched + bool(room and len(room.moves) <= best)
    row(
        f"no more moves than the optimum, of {cases}",
        f"{matched / cases:.1%}",
        "95%",
        matched >= 0.95 * cases,
    )


def speed():
    planner, rng, ratios, times = planner_of(80), random.Random(15), [], []
    for _ in range(20):
        claims = fragmented(planner, rng, 200)
        request, began = too_large(planner, claims, rng.randint(1, 12)), time.perf_counter()
        Admissions(planner, claims).make_room(request)
        middle, planned = time.perf_counter(), Admissions(planner)
        for claim in claims:
            planned.admit_and_hold(claim.request)
        times.append(middle - began)
        ratios.append(times[-1] / (time.perf_counter() - middle))
    measured = (
        f"{duration(median(times))}; {median(ratios):.2f}x their plan, at worst {max(ratios):.2f}x"
    )
    row("rebalance of 200 workloads", measured, "3x", max(ratios) <= 3)


def report():
    quality()
    speed()
