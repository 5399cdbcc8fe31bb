"""The claim of a command that `run` starts."""

from typing import NamedTuple

from numapin.enforce.environment import as_it_runs, variables_of
from numapin.host.callers import caller
from numapin.lifecycle.claiming import claim
from numapin.lifecycle.session import Session
from numapin.lifecycle.transition import settle
from numapin.model.claim import Claim
from numapin.model.request import Request
from numapin.model.results import Event
from numapin.workloads import command, process


class Started(NamedTuple):
    claim: Claim
    variables: list[str]  # each KEY=VALUE
    in_place: bool  # the launcher is to become the command, and not its child


def start(session: Session, request: Request, launcher: int, child: int) -> Started:
    session.by = caller(session.host.tree, launcher)
    in_place = command.of_launcher(session.host, launcher)
    target = in_place or process.of_child(child, launcher)
    placed = claim(session, request._replace(unit=None), target).claim
    placed = placed._replace(placement=as_it_runs(session, placed))
    variables = variables_of(session, placed, placed.placement)
    return Started(placed, [f"{key}={value}" for key, value in variables.items()], bool(in_place))


def finish(session: Session, name: str, cgroup_id: int) -> None:
    """After the command has ended. Its name may be another's by now."""
    now = session.ledger.get(name)
    if now and now.cgroup_id == cgroup_id and not settle(session, [now]):
        session.tell(Event("stays", "", f"{name} stays placed while its other processes run"))
