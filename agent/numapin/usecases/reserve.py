"""Sets resources aside for every declared workload, so that start order decides nothing."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress

from numapin.model.claim import Claim
from numapin.model.errors import BadInput
from numapin.model.placement import Holding, Placement
from numapin.model.request import Request
from numapin.plan.conflicts import conflicts, relocated
from numapin.plan.planner import Planner
from numapin.usecases.session import Event, Session
from numapin.usecases.survey import held_by_others

MAX_ORDERS = 8


def choosiest_first(requests: Iterable[Request]) -> list[Request]:
    def choosiness(request: Request) -> tuple[bool, bool, int, int]:
        tied = bool(request.vfs or request.devices or request.near)
        return tied, bool(request.hugepages), request.millicpus, request.memory_bytes

    return sorted(requests, key=choosiness, reverse=True)


def plan_together(
    planner: Planner,
    requests: Sequence[Request],
    holdings: Sequence[Holding],
    before: dict[str, Holding],
) -> dict[str, Placement]:
    """The choosiest first. One that is left out goes to the front of another try."""
    order = choosiest_first(requests)
    best: dict[str, Placement] = {}
    for _ in range(MAX_ORDERS):
        placed: dict[str, Placement] = {}
        for request in order:
            held = [*holdings, *(placement.holding() for placement in placed.values())]
            with suppress(BadInput):  # its NIC may be yet to appear
                if found := planner.attempt(request, held, before.get(request.name, Holding(""))):
                    placed[request.name] = found
        best = max(best, placed, key=len)
        again = sorted(order, key=lambda request: request.name in placed)
        if len(placed) == len(order) or again == order:
            break
        order = again
    return best


def prepare_devices(session: Session) -> None:
    creating = any(pool.create_vfs for pool in session.config.pools)
    # At boot, units start while udev is still loading NIC drivers and naming their interfaces.
    early = session.declared and os.path.exists("/run/udev/queue")
    if creating or early:
        from numapin.enforce.devices import await_udev, create_vfs

        if early:
            await_udev()
            session.look_again()
        if create_vfs(session.machine, session.config):
            session.look_again()


def reserve_declared(session: Session) -> None:
    """An idle grant that no longer fits is replaced only when a new one is found."""
    wanted = {
        entry.request.name: (entry.request, entry.path)
        for entry in session.declared
        if entry.request
    }
    claims = {claim.name: claim for claim in session.ledger.heavy_claims()}
    waiting = [
        request
        for name, (request, _) in wanted.items()
        if (claims[name].state == "idle" if name in claims else not session.ledger.get(name))
    ]
    if not waiting:
        return
    inventory = session.planner.inventory
    held = {name: claim.placement.holding() for name, claim in claims.items()}
    rest = [session.ledger.light_holding()]
    rest += held_by_others(session.site, session.planner, list(claims.values()), waiting)
    due, before = [], {}
    for request in waiting:
        if claim := claims.get(request.name):
            placement = relocated(inventory, claim.placement)
            other = [*rest, *(holding for name, holding in held.items() if name != claim.name)]
            if claim.request == request and not conflicts(inventory, placement, other):
                continue
            before[claim.name] = held[claim.name]
        due.append(request)
    # Each may take its own old grant again, but not another's, which stays if it finds no new one.
    batches = [[request] for request in due if request.name in before]
    for requests in (*batches, [request for request in due if request.name not in before]):
        names = {request.name for request in requests}
        other = [*rest, *(holding for name, holding in held.items() if name not in names)]
        for name, placement in plan_together(session.planner, requests, other, before).items():
            request, path = wanted[name]
            session.ledger.put(Claim(request, placement, "idle", "declared", keep=path))
            session.tell(Event("reserved", name, f"reserved for {request.unit}"))
            held[name] = placement.holding()
