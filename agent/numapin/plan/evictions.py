"""The fewest items to move between bins, so that one bin has room. Amounts are plain vectors."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

Vector = tuple[int, ...]
Steps = tuple[tuple[int, int], ...]  # each an item's index, and the bin that it goes to


class Item(NamedTuple):
    uses: Mapping[int, Vector]  # by bin. It arrives whole, in one
    bins: Collection[int]  # those that it may go to

    @property
    def size(self) -> Vector:
        return tuple(map(sum, zip(*self.uses.values(), strict=True)))


def plus(one: Vector, other: Vector, sign: int = 1) -> Vector:
    return tuple(a + sign * b for a, b in zip(one, other, strict=True))


class Evictions:
    """A depth-first search. It takes a bin that is short, and tries each item that would help.

    An item may go to a bin that it makes short in turn, which gives chains and swaps.
    """

    def __init__(self, items: Sequence[Item], free: Mapping[int, Vector], goal: int) -> None:
        """`free` is what is left once the goal's bin has been given what it needs."""
        self.items, self.free, self.goal = items, dict(free), goal
        self.sizes = [item.size for item in items]
        self.steps_left, self.with_chains = 0, False
        self.inside: dict[int, list[int]] = {at: [] for at in free}
        for index in sorted(range(len(items)), key=self.sizes.__getitem__):
            for at in items[index].uses:
                self.inside[at].append(index)
        self._largest: dict[int, list[list[int]]] = {}

    def _fewest_for(self, at: int) -> int:
        """At least so many items must leave this bin."""
        if at not in self._largest:
            columns = (
                [self.items[i].uses[at][d] for i in self.inside[at]]
                for d in range(len(self.free[at]))
            )
            self._largest[at] = [[0, *accumulate(sorted(c, reverse=True))] for c in columns]
        return max(
            next(
                (count for count, freed in enumerate(sums) if freed + left >= 0),
                len(self.items) + 1,
            )
            for sums, left in zip(self._largest[at], self.free[at], strict=True)
        )

    @property
    def is_hopeless(self) -> bool:
        totals = map(sum, zip(*self.free.values(), strict=True))
        return min(totals) < 0 or self._fewest_for(self.goal) > len(self.items)

    def _shift(self, index: int, to: int, sign: int) -> None:
        for at, amounts in self.items[index].uses.items():
            self.free[at] = plus(self.free[at], amounts, sign)
        self.free[to] = plus(self.free[to], self.sizes[index], -sign)

    def _destinations(self, index: int, source: int, may_fill: bool) -> list[int]:
        """Those with room come first, and of those the fullest, which keeps large gaps whole."""
        item, ranked = self.items[index], []
        for to in (one for one in item.bins if one != source):
            left = plus(self.free[to], self.sizes[index], -1)
            if to in item.uses:
                left = plus(left, item.uses[to])
            if min(left) >= 0 or may_fill:
                ranked.append((min(left) < 0, tuple(map(abs, left)), to))
        return [to for *_, to in sorted(ranked)]

    def _search(self, steps: Steps, decided: frozenset[int], moves_left: int) -> Iterator[Steps]:
        short = [at for at, left in self.free.items() if min(left) < 0]
        if not moves_left or self.steps_left <= 0:
            yield from () if short or moves_left else [steps]
            return
        self.steps_left -= 1
        if (least := sum(map(self._fewest_for, short))) > moves_left:
            return
        # With enough room by amounts and moves to spare, it is whole cores that are lacking.
        source = short[0] if short else self.goal
        lacking = [d for d, left in enumerate(self.free[source]) if left < 0 or not short]
        alike: dict[object, list[int]] = {}
        for index in (one for one in self.inside[source] if one not in decided):
            item = self.items[index]
            if any(item.uses[source][d] for d in lacking):
                alike.setdefault((tuple(item.uses.items()), tuple(item.bins)), []).append(index)
        for twins in alike.values():
            index = twins[0]
            for to in self._destinations(index, source, self.with_chains and least < moves_left):
                self._shift(index, to, 1)
                try:
                    yield from self._search(
                        (*steps, (index, to)), decided | {index}, moves_left - 1
                    )
                finally:
                    self._shift(index, to, -1)
            decided |= set(twins)  # every answer in which one of these moves has been seen

    def answers(self, moves: int, with_chains: bool, most_steps: int) -> Iterator[Steps]:
        """With exactly so many moves. If `steps_left` ends at 0, some were not tried."""
        self.steps_left, self.with_chains = most_steps, with_chains
        return self._search((), frozenset(), moves)
