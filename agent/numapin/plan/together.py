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


def after_their_anchors(requests: Iterable[Request]) -> list[Request]:
    """Otherwise in the same order. One that is to be near another comes after it."""
    ordered, pending = list[Request](), list(requests)
    while pending:
        names = {request.name for request in pending}
        ready = [one for one in pending if names.isdisjoint(one.near_workloads)] or pending
        ordered += ready
        done = {request.name for request in ready}
        pending = [request for request in pending if request.name not in done]
    return ordered


def _most(
    planner: Planner,
    requests: Sequence[Request],
    holdings: Sequence[Holding],
    before: Mapping[str, Holding],
) -> dict[str, Placement]:
    """One that is left out goes to the front of another try."""
    order = hardest_first(requests)
    best: dict[str, Placement] = {}
    for _ in range(MAX_ORDERS):
        placed, held = dict[str, Placement](), Holdings()
        for request in after_their_anchors(order):
            own = before.get(request.name, NOWHERE)
            listed = [*holdings, *held.listed(request.near_workloads)]
            with suppress(BadInput):  # its NIC may be yet to appear
                if found := planner.attempt(request, listed, own):
                    placed[request.name] = found
                    held.add(request.name, found.holding())
        best = max(best, placed, key=len)
        again = sorted(order, key=lambda request: request.name in placed)
        if len(placed) == len(order) or again == order:
            break
        order = again
    return best


def place_together(
    planner: Planner,
    requests: Sequence[Request],
    holdings: Sequence[Holding],
    before: Mapping[str, Holding] = NOTHING,
) -> dict[str, Placement]:
    """As many as fit, by name. Of the copies of one request, that is all or none."""
    while True:
        placed = _most(planner, requests, holdings, before)
        split = (r.set_name for r in requests if r.set_name and r.name not in placed)
        if not (left_out := next(split, None)):
            return placed
        requests = [request for request in requests if request.set_name != left_out]
