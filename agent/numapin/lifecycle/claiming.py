"""Gives a workload its grant: at once, or first set aside and later taken up."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from numapin.host import cgroups
from numapin.host.units import owning_unit
from numapin.lifecycle.admitting import admit
from numapin.lifecycle.neighbours import pinned_cpus, used_devices
from numapin.lifecycle.repair import repair
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle, transition
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, HostCannot, NumapinError, Refused
from numapin.model.placement import Placement
from numapin.model.request import Request
from numapin.model.results import Event
from numapin.plan.conflicts import conflicts
from numapin.workloads import unit
from numapin.workloads.kinds import kind_of

DURATION_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, float("inf"))


class Claimed(NamedTuple):
    claim: Claim
    changed: bool


@contextmanager
def counted(session: Session, name: str, is_request: bool = True) -> Iterator[None]:
    """For the metrics, and a refusal for the history."""
    began, counts = time.monotonic(), dict[str, float]()
    try:
        yield
    except NumapinError as error:
        counts[f"errors {error.exit_status}"] = 1
        kind = "failed" if isinstance(error, HostCannot) else "refused"
        session.record(Event(kind, name, error.message))
        raise
    finally:
        if is_request:
            seconds = time.monotonic() - began
            bucket = next(bound for bound in DURATION_BUCKETS if seconds <= bound)
            counts |= {"requests": 1, "seconds": seconds, f"bucket {bucket}": 1}
        session.ledger.count(counts)


def current_claim(session: Session, name: str) -> Claim | None:
    """The claim of this name, once what has ended is freed."""
    ledger = session.ledger
    settle(session, ledger.heavy_claims())
    if (claim := ledger.get(name)) and claim.is_light and settle(session, [claim]):
        return ledger.get(name)
    return claim


def _cgroup_of(session: Session, target: Target) -> str:
    return target.cgroup or cgroups.of_pid(target.pids[0], session.host.tree) or "/"


def _is_on(session: Session, claim: Claim, target: Target) -> bool:
    if claim.state != "active" or not claim.cgroup:
        return False
    if target.pids:
        return cgroups.inside(_cgroup_of(session, target), claim.cgroup)
    return target.cgroup == claim.cgroup


def check_unplaced(session: Session, name: str, target: Target) -> None:
    cgroup = _cgroup_of(session, target)

    def overlapping() -> list[Claim]:
        """Processes leave their cgroup, so a claim further inside it is not in their way."""
        found = (other for other in session.ledger.overlapping(cgroup) if other.name != name)
        return [c for c in found if target.cgroup or cgroups.inside(cgroup, c.cgroup or "")]

    if others := overlapping():
        settle(session, others)
        others = overlapping()
    if others:
        raise Refused(
            f"cannot place {name}: {cgroup} overlaps the cgroup of workload {others[0].name}",
            f"release {others[0].name} first",
        )


def check_name_is_free(session: Session, name: str, target: Target, earlier: Claim | None) -> None:
    """An idle grant is the workload's own if the same thing keeps both, or its file was renamed."""
    declaration = session.declaration_of(name)
    keepers = {declaration.path} if declaration else set()
    if earlier and not (declaration and earlier.request.unit):
        keepers.add(earlier.keep or "")
    if keepers - {target.keep} or (earlier and earlier.state != "idle"):
        raise Refused(f"another workload is named {name}", "release it, or choose another name")


def _other_units(session: Session, request: Request, target: Target) -> tuple[str, ...]:
    """A slice is placed with all that is in it."""
    if not (target.cgroup and target.cgroup.endswith(".slice")):
        return ()
    inside = {owning_unit(one) for one in cgroups.walk(target.cgroup, session.host.tree)}
    names = sorted(name for name in inside if name and name != request.unit)
    return (f"these are in its cgroup, and share its grant: {', '.join(names)}",) if names else ()


def _policy_warning(request: Request, target: Target) -> tuple[str, ...]:
    """Only a process itself can set one."""
    if request.memory_policy in (None, "bind") or target.launcher:
        return ()
    return (f"its memory-policy holds only for what numapin exec {request.name} starts",)


def _grouping_warnings(session: Session, claim: Claim) -> Iterator[str]:
    """For keys that seem to keep an engine's containers on one node, and do not."""
    request, placement = claim.request, claim.placement
    if request.scope == "pod" and kind_of(claim).may_be_in_a_pod:
        yield "scope holds only for Kubernetes' pods; near=NAME keeps it beside another workload"
    for other in session.ledger.heavy_claims() if request.affinity else ():
        is_of_group = other.request.affinity == request.affinity and other.name != request.name
        if is_of_group and not other.placement.mems & placement.mems:
            yield f"affinity chooses a host, not a node; near={other.name} keeps the two together"
            return


def claim_on(session: Session, request: Request, placement: Placement, target: Target) -> Claim:
    """As it is to be. The effects add the rest."""
    claim = Claim(
        request,
        placement,
        "active" if target.cgroup or target.pids else "idle",
        target.kind,
        cgroup=target.cgroup,
        cgroup_id=cgroups.id_of(target.cgroup, session.host.tree) if target.cgroup else 0,
        unit=target.unit,
        keep=target.keep,
        pids=target.pids,
        is_new=bool(target.launcher and target.pids),
        process=target.process,
    )
    if (
        placement.exclusive
        and placement.cells
        and placement.borrowed
        and not kind_of(claim).has_vcpus
    ):
        raise BadInput(
            f"cannot place {claim.name}: only a VM can have dedicated and shared vCPUs",
            "use shared-cpus in place of hw:cpu_policy=mixed or hw:emulator_threads_policy=share",
        )
    return claim._replace(
        warnings=(
            *_other_units(session, request, target),
            *_policy_warning(request, target),
            *_grouping_warnings(session, claim),
        )
    )


def grant(session: Session, request: Request, target: Target) -> Claim:
    """In place of whatever has this name."""
    if request.copies:
        hint = "declare a template unit with it, or reserve ahead with place and no target"
        raise BadInput(f"cannot place {request.name}: count stands for several workloads", hint)
    request = unit.with_own_masks(session.host, request, target)
    new = claim_on(session, request, admit(session, request, target), target)
    return transition(session, session.ledger.get(request.name), new)


def _again(session: Session, earlier: Claim, request: Request) -> Claimed:
    if earlier.request.unpinned != request.unpinned:
        name = request.name
        hint = f"change it with numapin update, or release {name} first"
        raise Refused(f"{name} is placed already, with another request", hint)
    repaired = repair(session, earlier)
    if repaired.drift:
        session.record(Event("repaired", earlier.name, f"repaired: {'; '.join(repaired.drift)}"))
    return Claimed(repaired.claim, bool(repaired.drift) or repaired.claim != earlier)


def claim(session: Session, request: Request, target: Target) -> Claimed:
    with counted(session, request.name):
        earlier = current_claim(session, request.name)
        if earlier and _is_on(session, earlier, target):
            return _again(session, earlier, request)
        check_unplaced(session, request.name, target)
        check_name_is_free(session, request.name, target, earlier)
        return Claimed(grant(session, request, target), True)


def set_aside(session: Session, request: Request, target: Target) -> Claim:
    """Holds a grant for a workload whose cgroup does not exist yet."""
    with counted(session, request.name):
        check_name_is_free(session, request.name, target, current_claim(session, request.name))
        held = grant(session, request, target)
    session.record(Event("reserved", held.name, f"reserved: {held.placement.in_short}"))
    return held


def take_up(session: Session, name: str, target: Target) -> Claimed:
    """Enforces what was set aside. Its engine has been told of it, so it is never planned anew."""
    with counted(session, name, is_request=False):
        held = current_claim(session, name)
        if held and _is_on(session, held, target):
            return _again(session, held, held.request)
        if held is None or held.state != "idle":
            cause = "its grant is in use elsewhere" if held else "its grant was released meanwhile"
            raise Refused(f"cannot place {name}: {cause}", "numapin status shows what is held")
        check_unplaced(session, name, target)
        # An engine's hooks follow each other at once. A grant asked for ahead may be old.
        asked_ahead = held.keep == session.folders.state_dir
        users = pinned_cpus(session, [target]) if asked_ahead else []
        if held.placement.devices:
            session.look_again()
            own_pids = cgroups.pids(_cgroup_of(session, target), session.host.tree)
            users += used_devices(session, session.ledger.heavy_claims(), [held.request], own_pids)
        if found := conflicts(session.planner.inventory, held.placement, users):
            raise Refused(f"cannot place {name}: {'; '.join(found)}", "release it, and ask again")
        target = target._replace(kind=held.kind, keep=held.keep)
        new = claim_on(session, held.request, held.placement, target)
        return Claimed(transition(session, held, new), True)
