"""Places one set of amounts: a plain workload, a guest, a container, or a pod taken as a whole."""

from collections.abc import Sequence
from functools import partial

from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Holding, Placement
from numapin.model.request import Request
from numapin.plan.align import Aligner, Alignment, rank
from numapin.plan.close_nodes import with_close_devices
from numapin.plan.core import Fit
from numapin.plan.grant import grant
from numapin.plan.inventory import Inventory
from numapin.plan.reasons import why
from numapin.plan.supply import Miss, Supply, Terms, Unfit, supply_for, terms_for

NOWHERE = Holding("")


def _unaligned(supply: Supply, request: Request, terms: Terms, pool: IdSet) -> Alignment:
    demands = supply.demands(request, terms, pool)
    admit = len(pool - supply.unshared) >= demands[0].amount.request
    admit &= all(sum(demand.amount.free) >= demand.amount.request for demand in demands[1:])
    return Alignment(Fit(admit, terms.policy != "none", True, (), {}), demands)


def _attempt(supply: Supply, request: Request, terms: Terms, before: Holding) -> Placement | Miss:
    if request.is_guest:
        from numapin.plan.cells import place_guest

        return place_guest(supply, request, terms, before)
    options = []
    for pool in supply.cpu_pools(terms):
        if terms.floats:
            options.append((pool, _unaligned(supply, request, terms, pool)))
        else:
            aligner = Aligner(supply, terms, pool, supply.machine.nodes_of(before.cpus))
            options.append((pool, aligner.align(supply.demands(request, terms, pool))))
    cause = ""
    for pool, found in sorted(options, key=lambda option: rank(option[1].fit)):
        if found.fit.admit:
            try:
                placement = grant(supply, request, terms, pool, found, before)
            except Unfit as error:
                cause = str(error)
            else:
                was_there = bool(before.cpus & supply.machine.cpus_of(found.nodes("cpus")))
                return placement._replace(why=why(request, terms, found, was_there))
    roomiest = max((found.demands for _, found in options), key=lambda d: sum(d[0].amount.free))
    return Miss(request, terms, supply, roomiest, all(f.fit.optimal for _, f in options), cause)


def _starved(supply: Supply, cpus: IdSet) -> tuple[str, IdSet] | None:
    """A shared workload that this grant would leave without a CPU, and the CPUs that it has."""
    starved = [
        (holding.holder, left)
        for holding in (Holding("the host", shares=(supply.inventory.shared,)), *supply.holdings)
        for share in (holding.shares if cpus else ())
        if (left := (share & supply.machine.cpus) - supply.unshared) and left <= cpus
    ]
    # Not the first one found, or the answer would depend on how the holdings are listed.
    return min(starved, key=lambda pair: (len(pair[1]), pair[1].mask), default=None)


def shunned(inventory: Inventory, terms: Terms) -> IdSet:
    """A CPU that shares a core with the host's reservation is granted last."""
    return inventory.beside_reserved if terms.exclusive and terms.rule != "kubelet" else EMPTY


def place_single(
    inventory: Inventory, request: Request, holdings: Sequence[Holding], before: Holding = NOWHERE
) -> Placement | Miss:
    """`before` holds the CPUs and devices to take again, where that costs no alignment."""
    terms = terms_for(request, inventory.config)
    place = partial(_sparing_reserved, inventory, terms=terms, holdings=holdings, before=before)
    has_devices = (request.vfs or request.devices) and not request.is_guest
    if has_devices and (request.closeness or inventory.has_tree):
        return with_close_devices(inventory, request, holdings, place, bool(before.devices))
    return place(request)


def _sparing_reserved(
    inventory: Inventory,
    request: Request,
    terms: Terms,
    holdings: Sequence[Holding],
    before: Holding,
) -> Placement | Miss:
    last = shunned(inventory, terms) - before.cpus
    if last and not request.is_guest and not any(last <= holding.cpus for holding in holdings):
        apart = [*holdings, Holding("the host", last, sharable=True)]
        found = _sparing_shares(inventory, request, terms, apart, before)
        if isinstance(found, Placement) and found.preferred:
            return found
    return _sparing_shares(inventory, request, terms, holdings, before)


def _sparing_shares(
    inventory: Inventory,
    request: Request,
    terms: Terms,
    holdings: Sequence[Holding],
    before: Holding,
) -> Placement | Miss:
    while True:
        supply = supply_for(inventory, request, holdings)
        outcome = _attempt(supply, request, terms, before)
        taken = outcome.held if isinstance(outcome, Placement) else EMPTY
        if not (starved := _starved(supply, taken)):
            return outcome
        holder, left = starved
        kept = Holding(f"the shared pool (last CPU of {holder})", IdSet.of([max(left)]))
        holdings = [*holdings, kept]
