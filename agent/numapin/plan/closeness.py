"""Chooses the devices that are closest in the PCIe tree.

A choice costs a sum over the tree's places, so a place needs only its children's best choice for
each count. In order of weight, the costs are:

1. devices with no partner of some other kind in their place, from a node down to a switch;
2. how unevenly the kinds are paired under each root port;
3. the places in use, from nodes down to switches;
4. the whole root ports that it breaks into;
5. devices that the workload did not have before.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import product
from math import prod
from operator import add, le
from typing import NamedTuple

from numapin.model.machine import Device
from numapin.model.pcie import Distance, places

MOST_COUNTS = 4096  # combinations of counts. Beyond that, the tree is not searched
DIGIT = 1 << 40  # each cost is one digit of a number, which compares and adds quickly
LEVELS = (Distance.NODE, Distance.PHB, Distance.PXB, Distance.PIX)

Counts = tuple[int, ...]
Member = tuple[int, Device, tuple[Hashable, ...]]  # its kind, and its places
Best = dict[Counts, tuple[int, tuple[Member, ...]]]


class Kind(NamedTuple):
    candidates: Sequence[Device]
    wanted: int


def place_cost(level: Distance, counts: Counts, wanted: Counts, is_whole: bool) -> int:
    if not (total := sum(counts)):
        return 0
    cost = DIGIT ** (2 + level) + (0 if all(counts) else total * DIGIT ** (7 + level))
    if level == Distance.PXB:
        uneven = sum(
            abs(n * wanted[0] - counts[0] * whole) for n, whole in zip(counts, wanted, strict=True)
        )
        cost += uneven * DIGIT**6 + is_whole * DIGIT
    return int(cost)


class _Search:
    def __init__(
        self, kinds: Sequence[Kind], broken: Collection[Hashable], before: Collection[str]
    ) -> None:
        self.wanted, self.broken, self.before = tuple(kind.wanted for kind in kinds), broken, before
        self.spare = [len(kind.candidates) - kind.wanted for kind in kinds]
        self.costs: dict[tuple[Distance, Counts, bool], int] = {}

    def _least(self, present: Counts) -> Counts:
        """What must be taken from a part with so many, since the rest cannot make up for it."""
        return tuple(
            max(count - spare, 0) for count, spare in zip(present, self.spare, strict=True)
        )

    def _on_a_switch(self, members: Sequence[Member]) -> tuple[Best, Counts]:
        ranked = sorted(members, key=lambda member: member[1].pci_address not in self.before)
        by_kind = [[one for one in ranked if one[0] == kind] for kind in range(len(self.wanted))]
        present, best = tuple(map(len, by_kind)), {}
        ranges = zip(self._least(present), present, self.wanted, strict=True)
        for counts in product(*(range(least, min(has, most) + 1) for least, has, most in ranges)):
            chosen = tuple(
                one for own, count in zip(by_kind, counts, strict=True) for one in own[:count]
            )
            best[counts] = sum(one[1].pci_address not in self.before for one in chosen), chosen
        return best, present

    def _merged(self, first: Best, second: Best, present: Counts) -> Best:
        least, wanted, best = self._least(present), self.wanted, Best()
        for counts, (cost, chosen) in second.items():
            for others, (other_cost, other_chosen) in first.items():
                both = tuple(map(add, counts, others))
                if (known := best.get(both)) is None:
                    if all(map(le, both, wanted)) and all(map(le, least, both)):
                        best[both] = cost + other_cost, other_chosen + chosen
                elif cost + other_cost < known[0]:
                    best[both] = cost + other_cost, other_chosen + chosen
        return best

    def below(self, members: Sequence[Member], levels: Sequence[Distance]) -> tuple[Best, Counts]:
        """The best for each count among these, and how many of each kind they are."""
        if not levels:
            return self._on_a_switch(members)
        level, parts = levels[0], dict[Hashable, list[Member]]()
        for member in members:
            parts.setdefault(member[2][level], []).append(member)
        best, present = Best(), (0,) * len(self.wanted)
        for place, part in parts.items():
            own, more = self.below(part, levels[1:])
            for counts, (cost, chosen) in own.items():
                if (key := (level, counts, place not in self.broken)) not in self.costs:
                    self.costs[key] = place_cost(level, counts, self.wanted, key[2])
                own[counts] = cost + self.costs[key], chosen
            present = tuple(map(add, present, more))
            best = self._merged(best, own, present) if best else own
        return best, present


def closest(
    kinds: Sequence[Kind], broken: Collection[Hashable], before: Collection[str]
) -> list[list[Device]] | None:
    """For each kind. `broken` are the root ports under which something is taken already."""
    if any(len(kind.candidates) < kind.wanted for kind in kinds):
        return None
    if all(len(kind.candidates) == kind.wanted for kind in kinds):
        return [list(kind.candidates) for kind in kinds]
    if (
        prod(min(kind.wanted, len(kind.candidates) - kind.wanted) + 1 for kind in kinds)
        > MOST_COUNTS
    ):
        return None
    members = [
        (n, device, places(device)) for n, kind in enumerate(kinds) for device in kind.candidates
    ]
    search = _Search(kinds, broken, before)
    _, chosen = search.below(members, LEVELS)[0][search.wanted]
    return [[device for kind, device, _ in chosen if kind == n] for n in range(len(kinds))]


def without_partners(kinds: Sequence[Kind], limit: Distance) -> list[Device]:
    """Those that no choice within this distance can have."""
    counts: list[Mapping[Hashable, int]] = [
        Counter(places(d)[limit] for d in kind.candidates) for kind in kinds
    ]
    least = kinds[0].wanted if len(kinds) == 1 else 1
    return [
        device
        for kind in kinds
        for device in kind.candidates
        for place in [places(device)[limit]]
        if any(there[place] < least for there in counts)
    ]
