"""Claims for systemd units, declared or not."""

from contextlib import suppress

from numapin.enforce import effects
from numapin.inputs.declared import Declared
from numapin.integrations.systemd.generator import starts_with
from numapin.lifecycle.claiming import Claimed, check_unplaced, claim, counted, grant
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import end, settle
from numapin.model.claim import Claim, Target
from numapin.model.errors import HostCannot, NumapinError, Refused
from numapin.model.request import Request
from numapin.workloads.unit import of_unit


def _target(session: Session, unit: str, entry: Declared | None) -> Target:
    return of_unit(session.host, unit, session.site.workloads_dir, entry.path if entry else None)


def adopt_unit(session: Session, request: Request, unit: str) -> Claimed:
    """A declared unit gets its declared request, so it takes only that or its bare name."""
    request = request._replace(unit=unit)
    if entry := session.declaration_for(unit):
        declared = session.request_of(entry)
        if request != declared.unpinned and not (request.is_bare and request.name == declared.name):
            raise Refused(f"{entry.path} declares {unit} with another request", "change that file")
        request = declared
    return claim(session, request, _target(session, unit, entry))


def _earlier_run(session: Session, unit: str) -> Claim | None:
    claims = session.ledger.heavy_claims()
    return next((c for c in claims if c.request.unit == unit and c.state == "active"), None)


def _end_earlier_run(session: Session, unit: str) -> None:
    if earlier := _earlier_run(session, unit):
        end(session, earlier, session.when_ended(earlier))


def _start(session: Session, unit: str, entry: Declared) -> Claim:
    request, target = session.request_of(entry), _target(session, unit, entry)
    if not starts_with(session.host.tree, unit, request.scheduler):
        cause = f"the scheduler in {entry.path} has changed since systemd last reloaded"
        raise Refused(f"cannot place {request.name}: {cause}", "run systemctl daemon-reload")
    earlier = _earlier_run(session, unit)
    if not earlier or (earlier.name, earlier.cgroup) != (request.name, target.cgroup):
        _end_earlier_run(session, unit)
        return claim(session, request, target).claim
    # Its cpuset goes straight from the old grant to the new. Emptied in between, it would
    # make systemd log the kernel's refusal, and let neighbours onto its CPUs for a moment.
    with counted(session, request.name):
        check_unplaced(session, request.name, target)
        session.ledger.put(effects.end_run(session, earlier))
        return grant(session, request, target)


def start_unit(session: Session, unit: str) -> Claim | None:
    """From the unit's own start, so any earlier run is over. None if it is no longer declared."""
    settle(session, session.ledger.heavy_claims())
    if (entry := session.declaration_for(unit)) is None:
        _end_earlier_run(session, unit)
        return None
    try:
        return _start(session, unit, entry)
    except NumapinError:
        with suppress(HostCannot):  # the next command finds it ended
            _end_earlier_run(session, unit)
        raise
