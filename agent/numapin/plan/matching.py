"""Gives each cell a node of its own, by bipartite matching. Nodes go by their positions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

MAX_STEPS = 20_000


class Need(NamedTuple):
    """So many devices, from the zones of the chosen nodes. A zone is a node or a socket."""

    amount: int
    by_zone: Mapping[int, int]


class Matching:
    """`fits[node]` has a bit for each cell that the node could hold."""

    def __init__(self, fits: Sequence[int], nodes: Iterable[int] = ()) -> None:
        self.fits, self.taken = fits, 0
        self.node_of: dict[int, int] = {}  # by the cell's bit
        for node in nodes:
            self.add(node)

    def add(self, node: int) -> bool:
        """Cells may change nodes to make room, but a node that has joined never leaves."""
        self._seen = 0
        return self._seat(node)

    def _seat(self, node: int) -> bool:
        if free := self.fits[node] & ~self.taken:
            self.taken |= (cell := free & -free)
            self.node_of[cell] = node
            return True
        while rest := self.fits[node] & ~self._seen:
            self._seen |= (cell := rest & -rest)
            if self._seat(self.node_of[cell]):
                self.node_of[cell] = node
                return True
        return False


class Search:
    """Finds nodes that meet every need and can each take a cell.

    The sets of nodes that can each take a cell form a matroid. So whichever such set this finds
    grows into a whole matching, if there is any whole matching at all.
    """

    def __init__(self, fits: Sequence[int], cells: int) -> None:
        self.fits, self.cells, self.steps = fits, cells, 0

    @property
    def gave_up(self) -> bool:
        return self.steps > MAX_STEPS

    def seeds(
        self,
        needs: Sequence[Need],
        zone_of: Sequence[int],
        candidates: Sequence[int],
        chosen: tuple[int, ...] = (),
    ) -> tuple[int, ...] | None:
        zones = {zone_of[node] for node in chosen}
        candidates = [node for node in candidates if zone_of[node] not in zones]
        left = {zone_of[node] for node in candidates}
        tightest: list[int] | None = None
        for amount, by_zone in needs:
            if (missing := amount - sum(by_zone.get(zone, 0) for zone in zones)) <= 0:
                continue
            most = sorted((n for zone, n in by_zone.items() if zone in left), reverse=True)
            if sum(most[: self.cells - len(chosen)]) < missing:
                return None
            helpful = [node for node in candidates if by_zone.get(zone_of[node])]
            if tightest is None or len(helpful) < len(tightest):
                tightest = helpful
        if tightest is None:
            return chosen
        for node in tightest:
            self.steps += 1
            if self.gave_up:
                break
            candidates = [other for other in candidates if other != node]
            if Matching(self.fits, chosen).add(node) and (
                found := self.seeds(needs, zone_of, candidates, (*chosen, node))
            ):
                return found
        return None
