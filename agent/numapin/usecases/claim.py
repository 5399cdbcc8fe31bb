"""Plans, records, enforces and reads back one workload."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from numapin.enforce.environment import environment, environment_file
from numapin.enforce.thread_masks import pinning_kept
from numapin.host import cgroups
from numapin.ledger.files import write_whole
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, HostCannot, NumapinError, Refused
from numapin.model.placement import Holding, Placement, Refusal
from numapin.model.request import Request
from numapin.plan.conflicts import conflicts, relocated
from numapin.usecases import settle
from numapin.usecases.release import env_file, is_kept, let_go, reap
from numapin.usecases.reserve import prepare_devices, reserve_declared
from numapin.usecases.session import Session
from numapin.usecases.survey import held_by_others

DURATION_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, float("inf"))


class NotAdmitted(Refused):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(
            f"cannot place {refusal.name}: {refusal.reason}", "; or ".join(refusal.suggestions)
        )
        self.refusal = refusal


class Claimed(NamedTuple):
    claim: Claim
    changed: bool


def _plan(session: Session, request: Request, target: Target, earlier: Claim | None) -> Placement:
    ledger, planner = session.ledger, session.planner
    claims = [claim for claim in ledger.heavy_claims() if claim.name != request.name]
    foreign = held_by_others(session.site, planner, claims, [request], [target.cgroup or ""])
    held = [*(claim.placement.holding() for claim in claims), ledger.light_holding(), *foreign]
    before = Holding("")
    if earlier:
        placement = relocated(planner.inventory, earlier.placement)
        if earlier.request == request and not conflicts(planner.inventory, placement, held):
            return placement
        before = placement.holding()
    if found := planner.attempt(request, held, before):
        return found
    # Only now is it worth looking at each light claim: it may have ended, or be the one to name.
    reap(session, [claim for claim in ledger.claims() if claim.is_light])
    held = [claim.placement.holding() for claim in ledger.claims() if claim.name != request.name]
    outcome = planner.place(request, held + foreign, before)
    if isinstance(outcome, Refusal):
        raise NotAdmitted(outcome)
    return outcome


def _is_target_of(claim: Claim, target: Target) -> bool:
    if target.pids:
        return cgroups.inside(cgroups.of_pid(target.pids[0]) or "/", claim.cgroup or "")
    return target.cgroup == claim.cgroup


def _check_unplaced(session: Session, name: str, target: Target) -> None:
    cgroup = target.cgroup or cgroups.of_pid(target.pids[0]) or "/"
    overlapping = [c for c in session.ledger.overlapping(cgroup) if c.name != name]
    if reap(session, overlapping):
        overlapping = [c for c in session.ledger.overlapping(cgroup) if c.name != name]
    for other in overlapping:
        if target.cgroup or cgroups.inside(cgroup, other.cgroup or ""):
            raise Refused(
                f"cannot place {name}: {cgroup} overlaps the cgroup of workload {other.name}",
                f"release {other.name} first",
            )


def _intent(session: Session, request: Request, target: Target, placement: Placement) -> Claim:
    """The claim with everything that undoing it will need. Nothing is changed yet."""
    cpusets = session.cpusets
    cgroup, unit = (target.cgroup, target.unit) if target.cgroup else cpusets.new_home(placement)
    if target.pids and cgroups.populated(cgroup):
        raise Refused(f"{cgroup} is in use, under another ledger", "choose another name")
    fence, warnings = cpusets.fence_for(placement, cgroup)
    claim = Claim(
        request,
        placement,
        "claiming",
        target.kind,
        boot_id=session.boot_id,
        cgroup=cgroup,
        cgroup_id=0 if target.pids else cgroups.id_of(cgroup),
        unit=unit,
        keep=target.keep,
        fence=fence,
        steers_irqs=session.config.steer_irqs and (placement.exclusive or bool(placement.devices)),
        warnings=warnings,
    )
    avoid = settle.to_avoid(claim.kind, settle.claims_in_force(session))
    claim = claim._replace(settings=cpusets.wanted(placement, avoid, target.kind))
    undo = cpusets.previous(claim, target.pids)
    if cgroup in session.saved.get("released") and "cpuset.cpus" in undo.get("settings", ()):
        undo["settings"]["cpuset.cpus"] = ""
    if placement.devices and target.kind != "vm":  # libvirt binds a VM's, and puts them back
        from numapin.enforce import devices

        undo["devices"] = devices.previous(placement, devices.wanted(placement, session.config))
    return claim._replace(undo=undo)


def enforce_cgroup(session: Session, claim: Claim, pids: tuple[int, ...] = ()) -> None:
    with pinning_kept(claim.cgroup):
        session.cpusets.apply(claim, pids)
    if drift := session.cpusets.drift(claim):
        raise HostCannot(
            f"the kernel did not grant {claim.name} its placement: {'; '.join(drift)}",
            f"look for a cpuset above or beside {claim.cgroup} that overlaps or excludes it",
        )


def _enforce(session: Session, claim: Claim, pids: tuple[int, ...]) -> Claim:
    assert claim.cgroup
    in_force = [] if claim.is_light else settle.claims_in_force(session)
    if in_force:
        released = session.saved.get("released")
        session.saved.put("released", {k: v for k, v in released.items() if k != claim.cgroup})
        with pinning_kept(claim.cgroup):
            settle.shared_lists(session, in_force)
        if failure := settle.hugepage_pools(session, in_force):
            raise failure
    enforce_cgroup(session, claim, pids)
    if "devices" in claim.undo:
        from numapin.enforce import devices

        if any((changes := devices.wanted(claim.placement, session.config)).values()):
            devices.apply(claim.placement, changes)
            session.look_again()
    stuck = settle.interrupts(session, in_force) if claim.steers_irqs else []
    unmovable = tuple(irq.number for irq in stuck if irq.effective & claim.placement.cpus)
    if claim.request.unit:
        variables = environment(claim.placement, session.machine)
        write_whole(env_file(session, claim.request.unit), environment_file(variables))
    return claim._replace(
        state="active", cgroup_id=cgroups.id_of(claim.cgroup), unmovable_irqs=unmovable
    )


def _again(session: Session, earlier: Claim, request: Request) -> Claimed:
    if earlier.request != request:
        name = request.name
        raise Refused(f"{name} is placed already, with another request", f"release {name} first")
    if drifted := bool(session.cpusets.drift(earlier)):
        enforce_cgroup(session, earlier)
    return Claimed(earlier, drifted)


def recorded(session: Session, name: str) -> Claim | None:
    """The claim of this name, once all that has ended is freed."""
    ledger = session.ledger
    reap(session, ledger.heavy_claims())
    reap(session, [namesake] if (namesake := ledger.get(name)) else [])
    return ledger.get(name)


def _admit(session: Session, request: Request, target: Target, earlier: Claim | None) -> Placement:
    name = request.name
    declared = any(entry.request and entry.request.name == name for entry in session.declared)
    anothers = earlier and (
        earlier.state != "idle" or (earlier.keep != target.keep and not declared)
    )
    if anothers or (declared and target.kind != "declared"):
        raise Refused(f"another workload is named {name}", "release it, or choose another name")
    prepare_devices(session)
    reserve_declared(session)
    placement = _plan(session, request, target, session.ledger.get(name))
    if placement.exclusive != placement.is_alone and target.kind != "vm":
        raise BadInput(
            f"cannot place {name}: only a VM can have dedicated and shared CPUs at once",
            "leave out hw:cpu_policy=mixed and hw:emulator_threads_policy=share",
        )
    return placement


@contextmanager
def _counted(session: Session, is_request: bool = True) -> Iterator[None]:
    began, counts = time.monotonic(), dict[str, float]()
    try:
        yield
    except NumapinError as error:
        counts[f"errors {error.exit_status}"] = 1
        raise
    finally:
        if is_request:
            seconds = time.monotonic() - began
            bucket = next(bound for bound in DURATION_BUCKETS if seconds <= bound)
            counts |= {"requests": 1, "seconds": seconds, f"bucket {bucket}": 1}
        session.ledger.count(counts)


def _commit(session: Session, claim: Claim, pids: tuple[int, ...] = ()) -> Claimed:
    session.ledger.put(claim)
    try:
        claim = _enforce(session, claim, pids)
        session.ledger.put(claim)
    except BaseException:
        with suppress(Exception):  # the record stays, so the next command finishes this
            let_go(session, claim, is_kept(session, claim))
        raise
    return Claimed(claim, True)


def claim(session: Session, request: Request, target: Target) -> Claimed:
    with _counted(session):
        earlier = recorded(session, request.name)
        if earlier and earlier.state == "active" and _is_target_of(earlier, target):
            return _again(session, earlier, request)
        _check_unplaced(session, request.name, target)
        placement = _admit(session, request, target, earlier)
        return _commit(session, _intent(session, request, target, placement), target.pids)


def set_aside(session: Session, request: Request, target: Target) -> Claim:
    """Holds a grant for a workload whose cgroup does not exist yet."""
    with _counted(session):
        placement = _admit(session, request, target, recorded(session, request.name))
        session.ledger.put(idle := Claim(request, placement, "idle", target.kind, keep=target.keep))
        return idle


def take_up(session: Session, name: str, target: Target) -> Claimed:
    """Enforces what was set aside. Its engine has been told of it, so it is never planned anew."""
    with _counted(session, is_request=False):
        held = recorded(session, name)
        if held and held.state == "active" and _is_target_of(held, target):
            return _again(session, held, held.request)
        if held is None or held.state != "idle":
            cause = "its grant is in use elsewhere" if held else "its grant was released meanwhile"
            raise Refused(f"cannot place {name}: {cause}", "numapin status shows what is held")
        _check_unplaced(session, name, target)
        if found := conflicts(session.planner.inventory, held.placement, []):
            raise Refused(f"cannot place {name}: {'; '.join(found)}", "release it, and ask again")
        target = target._replace(kind=held.kind, keep=held.keep)
        return _commit(session, _intent(session, held.request, target, held.placement))


def trial(session: Session, request: Request) -> Placement:
    """What the request would get now. Nothing is recorded for it."""
    with _counted(session, is_request=False):
        return _admit(session, request, Target("adopted"), recorded(session, request.name))
