"""The claim of a command that `run` starts."""

from typing import NamedTuple

from numapin.enforce.environment import as_it_runs, environment
from numapin.lifecycle.claiming import claim
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle
from numapin.model.claim import Claim
from numapin.model.request import Request
from numapin.model.results import Event
from numapin.workloads import process


class Started(NamedTuple):
    claim: Claim
    variables: list[str]  # each KEY=VALUE


def start(session: Session, request: Request, child: int) -> Started:
    placed = claim(session, request._replace(unit=None), process.of_child(child)).claim
    placed = placed._replace(placement=as_it_runs(session, placed))
    variables = environment(placed.placement, session.machine)
    return Started(placed, [f"{key}={value}" for key, value in variables.items()])


def finish(session: Session, name: str, cgroup_id: int) -> None:
    """After the command has ended. Its name may be another's by now."""
    now = session.ledger.get(name)
    if now and now.cgroup_id == cgroup_id and not settle(session, [now]):
        session.tell(Event("stays", "", f"{name} stays placed while its other processes run"))
