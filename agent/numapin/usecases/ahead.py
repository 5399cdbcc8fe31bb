"""Grants that an operator asks for ahead of a container or a VM. They last until released."""

import os

from numapin.model.claim import Claim, Kind, Target
from numapin.model.errors import Refused
from numapin.model.request import Request
from numapin.usecases import settle
from numapin.usecases.claim import Claimed, set_aside
from numapin.usecases.release import let_go
from numapin.usecases.session import Session


def _keep(session: Session) -> str:
    return os.path.abspath(session.site.state_dir)


def reservation(session: Session, request: Request, kind: Kind) -> Claim | None:
    """The one under this name, which must be for the same request unless none is given."""
    earlier = session.ledger.get(request.name)
    if not earlier or earlier.keep != _keep(session):
        return None
    if earlier.kind != kind or (request != earlier.request and not request.is_bare):
        raise Refused(f"{request.name} is reserved with another request", "release it first")
    return earlier


def reserve(session: Session, request: Request) -> Claimed:
    kind: Kind = "vm" if request.is_guest else "container"
    if earlier := reservation(session, request, kind):
        return Claimed(earlier, False)
    held = set_aside(session, request, Target(kind, keep=_keep(session)))
    if kind == "vm":  # QEMU takes its pages before we hear of its start
        in_force = settle.claims_in_force(session)
        if failure := settle.hugepage_pools(session, in_force, starting_vm=held.name):
            let_go(session, held, keep=False)
            raise failure
    return Claimed(held, True)
