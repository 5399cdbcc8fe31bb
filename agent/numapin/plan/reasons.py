"""Says why a placement is on its nodes."""

from numapin.model.request import Request
from numapin.plan.align import Alignment
from numapin.plan.supply import Terms


def why(request: Request, terms: Terms, found: Alignment, was_there: bool) -> str:
    if terms.floats:
        return "it has no CPUs of its own and nothing to be near, so it uses the whole shared pool"
    if not found.fit.preferred:
        return f"no aligned place was free, and policy {terms.policy} admits the next best"
    if len(found.fit.nodes) > 1:
        return "no single node is large enough, or has all that it needs"
    if ties := [d.label for d in found.demands if d.kind in ("device", "near")]:
        return f"it is beside {', '.join(ties)}"
    if request.own_cpus or request.own_mems:
        return "its unit's own pins keep it there"
    if request.within:
        return "its pod or a scheduler chose the node"
    if was_there:
        return "it was on that node already"
    amounts = [demand.amount for demand in found.demands]
    nodes = range(len(amounts[0].free))
    with_room = sum(all(one.free[at] >= one.request for one in amounts) for at in nodes)
    if with_room <= 1:
        return "no other node had room"
    return f"of the {with_room} nodes with room, it ranked first under strategy {terms.strategy}"
