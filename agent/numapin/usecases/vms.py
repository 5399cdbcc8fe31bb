"""Claims for VMs. libvirt pins them by our XML, and we add what keeps the host off their CPUs."""

from collections.abc import Sequence

from numapin.integrations.libvirt.domains import Domain, running_domains
from numapin.model.claim import Claim
from numapin.model.errors import BadInput, NumapinError, likely, quoted
from numapin.model.request import Request
from numapin.usecases import targets
from numapin.usecases.ahead import reservation
from numapin.usecases.claim import Claimed, take_up
from numapin.usecases.session import Event, Session

HOW = "reserve with numapin place, and define it from numapin env --format libvirt"


def find_domain(name: str) -> Domain:
    domains = {domain.name: domain for domain in running_domains()}
    if name not in domains:
        hint = likely(name, domains) or "start it; only root sees libvirt's domains"
        raise BadInput(f"no domain {quoted(name)} is running", hint)
    if not domains[name].workload:
        raise BadInput(f"domain {quoted(name)} carries no grant", HOW)
    return domains[name]


def adopt_domain(session: Session, request: Request, name: str) -> Claimed:
    domain = find_domain(name)
    if domain.workload != request.name or not reservation(session, request, "vm"):
        raise BadInput(f"domain {quoted(name)} does not carry a grant of {request.name}", HOW)
    return take_up(session, request.name, targets.of_cgroup(session, domain.cgroup))


def untaken(claims: Sequence[Claim]) -> list[tuple[Claim, Domain]]:
    """Grants that are only reserved, although their domains run."""
    idle = {claim.name: claim for claim in claims if claim.kind == "vm" and claim.state == "idle"}
    domains = running_domains() if idle else []
    return [(idle.pop(d.workload), d) for d in domains if d.workload and d.workload in idle]


def take_up_started(session: Session) -> None:
    for claim, domain in untaken(session.ledger.heavy_claims()):
        try:
            take_up(session, claim.name, targets.of_cgroup(session, domain.cgroup))
            session.tell(Event("adopted", claim.name, f"domain {domain.name} has started"))
        except NumapinError as error:
            session.tell(Event("warning", claim.name, error.sentence))
