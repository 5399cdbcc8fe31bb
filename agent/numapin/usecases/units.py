"""Claims for systemd units, declared or not."""

from numapin.inputs.declared import Declared
from numapin.model.errors import BadInput, Refused
from numapin.model.request import Request
from numapin.usecases import targets
from numapin.usecases.claim import Claimed, claim
from numapin.usecases.release import is_kept, let_go
from numapin.usecases.session import Session


def _declaration(session: Session, unit: str) -> Declared | None:
    return next((entry for entry in session.declared if entry.unit == unit), None)


def _claim_declared(session: Session, entry: Declared) -> Claimed:
    if entry.request is None or entry.unit is None:
        raise entry.error or BadInput(entry.path)
    target = targets.of_unit(session, entry.unit)._replace(kind="declared", keep=entry.path)
    return claim(session, entry.request, target)


def adopt_unit(session: Session, request: Request, unit: str) -> Claimed:
    """A declared unit gets its declared request, so it takes only that or its bare name."""
    request = request._replace(unit=unit)
    if (entry := _declaration(session, unit)) is None:
        return claim(session, request, targets.of_unit(session, unit))
    declared = entry.request
    if declared and request != declared and not (request.is_bare and request.name == declared.name):
        raise Refused(f"{entry.path} declares {unit} with another request", "change that file")
    return _claim_declared(session, entry)


def start_unit(session: Session, unit: str) -> Claimed | None:
    """From the unit's own start, so any earlier run is over. None if it is no longer declared."""
    for earlier in session.ledger.heavy_claims():
        if earlier.request.unit == unit and earlier.state != "idle":
            let_go(session, earlier, is_kept(session, earlier))
    entry = _declaration(session, unit)
    return _claim_declared(session, entry) if entry else None
