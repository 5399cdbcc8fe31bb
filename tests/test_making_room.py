"""The fewest moves, and the CPUs of a resize, against references that try everything."""

import random
from itertools import combinations, product

from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.idset import IdSet
from numapin.model.placement import Placement
from numapin.model.request import Request
from numapin.plan.admission import Admissions
from numapin.plan.planner import Planner
from numapin.plan.repinning import successors
from numapin.plan.resizing import Running

NODES, CPUS = 3, 8


def planner_of(machine):
    machine.times(NODES, cores=CPUS // 2, threads=2, memory=64 << 30)
    return Planner(read_machine(Folder(str(machine.root))), Config())


def asking(name, cpus, **more):
    return Request(name, 1000 * cpus, policy="single-numa-node", **more).classified()


def fragmented(planner, seeded):
    claims = []
    for number in range(7):
        request = asking(f"w{number}", seeded.randint(1, 4), movable=seeded.random() < 0.85)
        held = [claim.holding() for claim in claims]
        if found := planner.attempt(request._replace(within=(seeded.randrange(NODES),)), held):
            claims.append(Claim(request, found, "active", "process"))
    return claims


def can_be_ordered(free, moves):
    """Each move needs its room while the workload still holds its old place."""
    for move in moves:
        size, source, to = move
        after = [left + size * ((n == source) - (n == to)) for n, left in enumerate(free)]
        rest = list(moves)
        rest.remove(move)
        if free[to] >= size and can_be_ordered(after, rest):
            return True
    return not moves


def fewest_moves(planner, claims, cpus):
    placed = [(len(c.placement.cpus), c.placement.mems.first, c.request.movable) for c in claims]
    free = [
        len(node.cpus & planner.inventory.grantable) - sum(s for s, n, _ in placed if n == node.id)
        for node in planner.machine.nodes
    ]
    movable = [one[:2] for one in placed if one[2]]
    for count in range(len(movable) + 1):
        for chosen in combinations(movable, count):
            for targets in product(range(NODES), repeat=count):
                moves = [(*one, to) for one, to in zip(chosen, targets, strict=True)]
                left = [
                    room + sum(s * ((n == source) - (n == to)) for s, source, to in moves)
                    for n, room in enumerate(free)
                ]
                if min(left) >= 0 and max(left) >= cpus and can_be_ordered(free, moves):
                    return count
    return None


def test_no_fewer_moves_make_room(machine):
    planner, seeded, counts = planner_of(machine), random.Random(14), set()
    for _ in range(120):
        claims, cpus = fragmented(planner, seeded), seeded.randint(4, CPUS)
        room = Admissions(planner, claims).make_room(asking("new", cpus))
        assert (room and len(room.moves)) == fewest_moves(planner, claims, cpus), (claims, cpus)
        counts.add(room and len(room.moves))
        held = {claim.name: claim.placement.cpus for claim in claims}
        for old, new in room.moves if room else ():
            del held[old.name]
            assert not new.cpus & IdSet.union(held.values()) and len(new.cpus) == len(old.cpus)
            held[old.name] = new.cpus
        assert not (room and room.placement.cpus & IdSet.union(held.values()))
    assert counts >= {None, 0, 1, 2}


def test_a_resize_keeps_all_that_it_can_and_is_refused_only_for_lack_of_room(machine):
    planner, seeded = planner_of(machine), random.Random(15)
    for _ in range(200):
        claims = fragmented(planner, seeded)
        old, cpus = seeded.choice(claims).placement, seeded.randint(1, CPUS)
        pinned = IdSet.of(cpu for cpu in old.cpus if seeded.random() < 0.4)
        new = Admissions(planner, claims).resize(asking(old.name, cpus), Running(old, pinned))
        others = IdSet.union(claim.placement.cpus for claim in claims) - old.cpus
        room = planner.machine.cpus_of(old.mems) & planner.inventory.grantable - others
        assert isinstance(new, Placement) == (cpus <= len(room))
        if isinstance(new, Placement):
            assert len(new.cpus) == cpus and new.cpus <= room
            assert len(new.cpus & old.cpus) == min(cpus, len(old.cpus))
            assert len(new.cpus & pinned) == min(cpus, len(pinned))


def test_two_threads_of_a_core_go_to_two_threads_of_a_core(machine):
    cores = (hardware := planner_of(machine).machine).cores
    after = successors(hardware, cores[0].cpus | cores[1].cpus, cores[6].cpus | cores[9].cpus)
    assert [IdSet.of(after[cpu] for cpu in cores[n].cpus) for n in (0, 1)] == [
        cores[6].cpus,
        cores[9].cpus,
    ]
