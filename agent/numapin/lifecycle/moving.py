"""Plans a move, a drain or a rebalance."""

from collections import Counter
from collections.abc import Sequence

from numapin.host import memory_use
from numapin.lifecycle import obstacles, updating
from numapin.lifecycle.changing import regranted
from numapin.lifecycle.preview import admissions_of, named
from numapin.lifecycle.view import View
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, Refused
from numapin.model.idset import IdSet
from numapin.model.placement import Holding, Placement, Stay
from numapin.model.quantity import MI, format_bytes
from numapin.model.request import Request
from numapin.model.results import Change, Changes, NotAdmitted
from numapin.plan.moves import Mover
from numapin.workloads import unit

WORTH_FETCHING = MI  # bytes that lie off a workload's nodes


class _Moves:
    def __init__(
        self, view: View, requests: Sequence[Request] = (), targets: Sequence[Target] = ()
    ) -> None:
        self.view, self.claims = view, {claim.name: claim for claim in view.claims()}
        self.admissions = admissions_of(view, list(self.claims.values()), requests, targets)
        for name, grant in self.admissions.grants.items():
            if name in self.admissions.newly_set_aside:  # as it will be, under the lock
                self.claims[name] = unit.idle_claim(grant.request, grant.placement, "")
        self.room, self.mover = obstacles.RealRoom(view), Mover(self.admissions, self.book)
        self.open = view.machine.nodes_of(view.machine.cpus) - view.drained

    def book(self, placement: Placement) -> str:
        anonymous = obstacles.resident(self.view, self.claims[placement.name], ["anonymous"])
        return self.room.book(anonymous, placement.mems)

    def away(self, claim: Claim, placement: Placement) -> int:
        sizes: Counter[int] = obstacles.resident(self.view, claim, updating.ALL_DATA)
        return sum(size for node, size in sizes.items() if node not in placement.mems)

    def _left_alone(self, name: str) -> list[str]:
        grants = self.admissions.grants.values()
        followers = (one.request.name for one in grants if name in one.request.near_workloads)
        return [
            f"{follower} is no longer near it: see numapin rebalance"
            for follower in followers
            if self.mover.misalignment(follower)
        ]

    def changes(self) -> Changes:
        mover, made = self.mover, []
        for old, placement in mover.moves:
            claim = self.claims[old.name]._replace(placement=old)
            new = regranted(claim, claim.request, placement).warned(*self._left_alone(claim.name))
            made.append(Change(claim, new, self.away(claim, placement)))
        return Changes(made, mover.stays, self.view.drained, fits=mover.fits, proven=mover.proven)


def _check_node(view: View, node: int) -> None:
    if node not in view.machine.position:
        nodes = IdSet.of(view.machine.position)
        raise BadInput(f"this machine has no node {node}", f"it has {nodes.named('node')}")


def move(view: View, name: str, to: int | None) -> Changes:
    """With no node given, to the best of the others. One that spans nodes may keep some."""
    (claim,) = named(view.claims(), name)
    moves, here = _Moves(view), view.machine.nodes_of(claim.placement.cpus)
    nodes = moves.open - here if len(here) == 1 else moves.open
    if to is not None:
        _check_node(view, to)
        if to in view.drained:
            raise Refused(f"cannot move {name}: node {to} is drained", f"numapin drain {to} --undo")
        nodes = IdSet.of([to])
    if nodes == here and to is not None:
        return Changes([Change(claim, claim)], drained=view.drained)
    if reason := moves.mover.move(name, nodes, "an operator moved it"):
        hint = (
            "stop it, and place it anew"
            if moves.admissions.obstacle(name)
            else "numapin status shows what is free"
        )
        raise Refused(f"cannot move {name}: {reason}", hint)
    return moves.changes()


def drain(view: View, node: int) -> Changes:
    _check_node(view, node)
    moves, closed = _Moves(view), IdSet.of([node])
    moves.admissions.close(Holding("the drain", ours=False, drained=closed))
    moves.mover.drain(node, moves.open - closed)
    return moves.changes()._replace(
        drained=view.drained | closed, drain_changes=node not in view.drained
    )


def undrain(view: View, node: int) -> Changes:
    """Nothing moves back."""
    if node not in view.drained:
        _check_node(view, node)
    return Changes(drained=view.drained - IdSet.of([node]), drain_changes=node in view.drained)


def mend(view: View) -> Changes:
    """One whose grant is aligned, but whose pages lie elsewhere, has only those fetched."""
    moves = _Moves(view)
    moves.mover.mend(moves.open, view.drained)
    changes = moves.changes()
    made, stays = list(changes.made), list(changes.stays)
    settled = {*(one.new.name for one in made), *(one.name for one in stays)}
    for name, claim in moves.claims.items():
        if name in settled or not view.ownership(claim).memory_nodes:
            continue
        if (away := moves.away(claim, claim.placement)) >= WORTH_FETCHING:
            reason = moves.admissions.obstacle(name) or moves.book(claim.placement)
            if reason:
                stays.append(Stay(name, f"some of its memory is on other nodes, and {reason}"))
            else:
                made.append(Change(claim, regranted(claim, claim.request, claim.placement), away))
        stranded = memory_use.stranded_tmpfs(view.host.tree, claim.cgroup, claim.placement.mems)
        if stranded >= WORTH_FETCHING:
            reason = f"{format_bytes(stranded)} of its tmpfs files is on other nodes"
            stays.append(Stay(name, f"{reason}, and moves only when they are written anew"))
    return changes._replace(made=made, stays=stays)


def make_room(view: View, request: Request, edit: updating.Edit) -> Changes:
    """If a workload of this name runs, the room is for the update that `edit` stands for."""
    own = next((c for c in view.claims() if c.name == request.name and c.state == "active"), None)
    if own:
        request = updating.edited(own, edit)
    elif view.declaration_of(request.name):
        request = view.declared_requests[request.name] if request.is_bare else request
    moves = _Moves(view, [request], [Target(own.kind, cgroup=own.cgroup)] if own else ())
    if refusal := moves.mover.make_room(request, own and updating.running(view, own)):
        raise NotAdmitted(refusal)
    return moves.changes()
