"""Plans other amounts for a workload that runs."""

from collections.abc import Callable

from numapin.enforce.own_pins import pins_of
from numapin.host import cgroups, memory_use, whereabouts
from numapin.lifecycle import obstacles
from numapin.lifecycle.changing import regranted
from numapin.lifecycle.preview import admissions_of, named
from numapin.lifecycle.view import View
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, Refused
from numapin.model.idset import IdSet
from numapin.model.placement import ORDINARY, Placement, Refusal
from numapin.model.quantity import format_bytes
from numapin.model.request import Request
from numapin.model.results import Change, Changes, NotAdmitted
from numapin.plan.resizing import Running
from numapin.workloads.kinds import kind_of

ALL_DATA = ("anonymous", "file", "huge")

Edit = Callable[[Request], Request]  # makes the new request from the one in force


def _cannot(claim: Claim, reason: str, hint: str) -> Refused:
    return Refused(f"cannot update {claim.name}: {reason}", hint)


def running(view: View, claim: Claim) -> Running:
    pinned = IdSet.union(pin.cpus for pin in pins_of(view, claim).values() if len(pin.cpus) == 1)
    pinned = pinned or IdSet.union(pin.cpus for pin in pins_of(view, claim).values())
    if claim.placement.exclusive:
        return Running(claim.placement, pinned)
    tree = view.host.tree
    found = whereabouts.find(tree, view.machine, cgroups.pids(claim.cgroup or "", tree))
    return Running(claim.placement, pinned, found.favourite_cpus(view.machine))


def edited(claim: Claim, edit: Edit) -> Request:
    """It stays the same workload, whatever a file says."""
    old = claim.request
    kept = ("name", "unit", "set_name", "given", "within", "among", "own_cpus", "own_mems")
    request = edit(old)._replace(**{field: getattr(old, field) for field in kept})
    if request.copies or request.containers or request.is_guest:
        hint = "give the request of one plain workload"
        raise BadInput(f"cannot update {claim.name} with a count, a pod or a guest", hint)
    return request


def _check_use(view: View, claim: Claim, request: Request) -> None:
    had = {ORDINARY: claim.request.memory_bytes, **claim.request.hugepages}
    wanted = dict.fromkeys(had, 0) | {ORDINARY: request.memory_bytes, **request.hugepages}
    lower = {page: size for page, size in wanted.items() if size < had.get(page, 0)}
    if not had[ORDINARY]:  # it had no bound, and may get one now
        lower[ORDINARY] = request.memory_bytes
    if not lower.get(ORDINARY):
        lower.pop(ORDINARY, None)
    used = memory_use.in_use(view.host.tree, claim.cgroup or "") if lower else {}
    for page, size in lower.items():
        if size < used[page]:
            what = f"{format_bytes(page)} hugepages" if page else "memory"
            reason = f"it uses {format_bytes(used[page])} of {what}, more than {format_bytes(size)}"
            raise _cannot(claim, reason, "ask for at least that, or have it free some first")


def _moving_bytes(view: View, claim: Claim, placement: Placement) -> int:
    if claim.placement.mems <= placement.mems:
        return 0
    sizes = obstacles.resident(view, claim, ALL_DATA)
    if not (moving := sum(size for node, size in sizes.items() if node not in placement.mems)):
        return 0
    anonymous = obstacles.resident(view, claim, ["anonymous"])
    reason = obstacles.why_its_memory_stays(view, claim)
    if reason := reason or obstacles.RealRoom(view).book(anonymous, placement.mems):
        raise _cannot(claim, reason, "restart it with the new request")
    return moving


def _what_needs_a_restart(view: View, claim: Claim, request: Request, new: Placement) -> str:
    """What each process has set for itself, and nothing can change from outside."""
    old, had = claim.request, claim.placement.ranks
    is_same = (old.memory_policy, old.memory_tier) == (request.memory_policy, request.memory_tier)
    if not is_same and request.memory_policy not in (None, "bind"):
        return f"only a process that starts can get the memory-policy {request.memory_policy}"
    if len(had) > 1 and new.ranks != had and pins_of(view, claim):
        return "its workers are bound to their ranks' CPUs and memory, which would change"
    for number, (before, after) in enumerate(zip(had, new.ranks, strict=False)):
        if before.cpus and not after.cpus:
            return f"rank {number} would have no CPU beside {before.device}"
    return ""


def resized(view: View, claim: Claim, request: Request) -> Change:
    """Of a claim that is in force."""
    if request == claim.request:
        return Change(claim, claim)
    if (request.vfs, request.devices) != (claim.request.vfs, claim.request.devices):
        raise _cannot(
            claim, "its devices cannot change while it runs", "restart it with the new request"
        )
    _check_use(view, claim, request)
    target = Target(claim.kind, cgroup=claim.cgroup)
    admissions = admissions_of(view, view.claims(), [request], [target])
    if isinstance(answer := admissions.resize(request, running(view, claim)), Refusal):
        raise NotAdmitted(answer, "update")
    if reason := _what_needs_a_restart(view, claim, request, answer):
        raise _cannot(claim, reason, "restart it with the new request")
    return Change(claim, regranted(claim, request, answer), _moving_bytes(view, claim, answer))


def _when_idle(view: View, claim: Claim, request: Request) -> Change:
    answer = admissions_of(view, view.claims(), [request]).admit(request)
    if isinstance(answer, Refusal):
        raise NotAdmitted(answer, "update")
    return Change(claim, regranted(claim, request, answer))


def update(view: View, name: str, edit: Edit | None) -> Changes:
    """With no edit, a declared unit gets the request that its file has now."""
    (claim,) = named(view.claims(), name)
    if reason := obstacles.why_fixed(view, claim):
        raise _cannot(claim, reason, "give it the new request when it next starts")
    is_declared = kind_of(claim).outlasts_release
    entry = view.declaration_for(claim.request.unit or "") if is_declared else None
    if edit and claim.state == "active":
        change = resized(view, claim, edited(claim, edit))
        if entry and entry.request != change.new.request.unpinned:
            note = f"its next start has the request of {entry.path} again"
            change = change._replace(new=change.new.warned(note))
    elif entry and not edit:
        if (request := view.request_of(entry)).name != name:
            raise _cannot(claim, f"{entry.path} now names it {request.name}", "restart it")
        change = (resized if claim.state == "active" else _when_idle)(view, claim, request)
    elif entry:
        raise _cannot(claim, "it is not running", f"change {entry.path}")
    else:
        raise BadInput(
            f"no file in workloads.d declares {name}", "give a request, such as --cpus 4"
        )
    return Changes([change], drained=view.drained)
