"""Places several requests whose order is ours to choose."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from numapin.model.errors import BadInput
from numapin.model.placement import Holding, Placement
from numapin.model.request import NOTHING, Request
from numapin.plan.holdings import Holdings
from numapin.plan.planner import Planner
from numapin.plan.single import NOWHERE

MAX_ORDERS = 8


def hardest_first(requests: Iterable[Request]) -> list[Request]:
    """Those that only some nodes can serve, and then the largest."""

    def difficulty(request: Request) -> tuple[bool, bool, int, int]:
        tied = bool(request.vfs or request.devices or request.near)
        return tied, bool(request.hugepages), request.millicpus, request.memory_bytes

    return sorted(requests, key=difficulty, reverse=True)


def place_together(
    planner: Planner,
    requests: Sequence[Request],
    holdings: Sequence[Holding],
    before: Mapping[str, Holding] = NOTHING,
) -> dict[str, Placement]:
    """As many as fit, by name. One that is left out goes to the front of another try."""
    order = hardest_first(requests)
    best: dict[str, Placement] = {}
    for _ in range(MAX_ORDERS):
        placed, held = dict[str, Placement](), Holdings()
        for request in order:
            own = before.get(request.name, NOWHERE)
            with suppress(BadInput):  # its NIC may be yet to appear
                if found := planner.attempt(request, [*holdings, *held.listed()], own):
                    placed[request.name] = found
                    held.add(request.name, found.holding())
        best = max(best, placed, key=len)
        again = sorted(order, key=lambda request: request.name in placed)
        if len(placed) == len(order) or again == order:
            break
        order = again
    return best
