"""Which workloads go where, for a move, a drain or a rebalance."""

from collections.abc import Callable, Collection, Iterable

from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Holding, Move, Placement, Refusal, Stay
from numapin.model.request import Request
from numapin.plan.admission import Admissions
from numapin.plan.conflicts import conflicts
from numapin.plan.making_room import Tenant, place_on
from numapin.plan.resizing import Running
from numapin.plan.together import after_their_anchors, hardest_first


class Mover:
    """Each move goes on top of those before it."""

    def __init__(self, admissions: Admissions, book: Callable[[Placement], str]) -> None:
        """`book` takes room for the memory that a workload really has, or says why it cannot."""
        self.admissions, self.planner, self._book = admissions, admissions.planner, book
        self.machine = self.planner.machine
        self.moves: list[Move] = []
        self.stays: list[Stay] = []
        self.fits: list[Placement] = []
        self.proven = True

    def nodes_of(self, name: str) -> IdSet:
        """Those that it has CPUs or memory of. Using the whole shared pool counts for none."""
        placement = self.admissions.grants[name].placement
        nodes = IdSet.of(grant.node for grant in placement.memory)
        nodes |= IdSet.of(one.node for one in placement.devices if one.node is not None)
        return (
            nodes if self.admissions.floats(name) else nodes | self.machine.nodes_of(placement.cpus)
        )

    def _take(self, move: Move) -> str:
        if not (lack := self._book(move.new)):
            self.admissions.regrant(move.new)
            self.moves.append(move)
        return lack

    def _why_not(self, request: Request, nodes: IdSet, others: list[Holding]) -> str:
        within = tuple(node for node in nodes if not request.within or node in request.within)
        if not within:
            return "a scheduler chose its nodes" if nodes else "there is no other node"
        try:
            answer = self.planner.place(request._replace(within=within), others)
        except BadInput as error:
            return error.message
        where = IdSet.of(within).named("node")
        if isinstance(answer, Placement):
            return f"it would not be aligned on {where}"
        lacking = [one.text for one in answer.shortages if one.node in within]
        if len(within) == 1 and lacking:
            return f"{where} lacks {' and '.join(lacking)}"
        return f"it does not fit {where}: {answer.reason}"

    def move(self, name: str, nodes: IdSet, why: str) -> str:
        """To the best aligned place on these nodes. Returns why it stays, or nothing."""
        if obstacle := self.admissions.obstacle(name):
            return obstacle
        tenant = Tenant(self.admissions.movable(name), self.admissions.grants[name].placement)
        others, lack = self.admissions.beside(name, tenant.request.near_workloads), ""
        while found := place_on(self.planner, tenant, nodes, others):
            if not (lack := self._take(Move(tenant.placement, found._replace(why=why)))):
                return ""
            nodes -= self.machine.nodes_of(found.cpus)
        return lack or self._why_not(tenant.request, nodes, others)

    def _in_order(self, names: Iterable[str]) -> list[str]:
        requests = hardest_first(self.admissions.grants[name].request for name in names)
        return [request.name for request in after_their_anchors(requests)]

    def drain(self, node: int, open_nodes: IdSet) -> None:
        on_it = (name for name in self.admissions.grants if node in self.nodes_of(name))
        for name in self._in_order(on_it):
            if reason := self.move(name, open_nodes, f"node {node} was drained"):
                self.stays.append(Stay(name, reason))

    def misalignment(self, name: str, drained: IdSet = EMPTY) -> str:
        grants, nodes = self.admissions.grants, self.nodes_of(name)
        request, placement, _ = grants[name]
        if found := conflicts(self.planner.inventory, placement, []):
            return "; ".join(found)
        if nodes & drained:
            return f"it is on {(nodes & drained).named('node')}, which is drained"
        for anchor in (one for one in request.near_workloads if one in grants):
            if not nodes & self.machine.nodes_of(grants[anchor].placement.cpus):
                return f"it is not near {anchor}"
        return "" if placement.preferred else "it is not aligned"

    def _after_making_room(
        self, request: Request, running: Running | None = None
    ) -> Placement | str:
        if not (room := self.admissions.make_room(request, running)):
            return "no moves make room for it"
        for move in room.moves:
            if lack := self._take(move):
                return f"{move.name} would have to move, but {lack}"
        self.proven &= room.proven
        return room.placement

    def _mend(self, name: str, open_nodes: IdSet) -> str:
        why = "rebalance aligned it"
        if not (reason := self.move(name, open_nodes, why)) or self.admissions.obstacle(name):
            return reason
        old, made = self.admissions.grants[name].placement, len(self.moves)
        found = self._after_making_room(self.admissions.movable(name))
        if isinstance(found, Placement):
            found = self._take(Move(old, found._replace(why=why)))
        while found and len(self.moves) > made:  # nobody moves for one that then stays
            self.admissions.regrant(self.moves.pop().old)
        return found and reason

    def mend(self, open_nodes: IdSet, drained: IdSet) -> None:
        for name in self._in_order(self.admissions.grants):
            if (fault := self.misalignment(name, drained)) and (
                reason := self._mend(name, open_nodes)
            ):
                self.stays.append(Stay(name, f"{fault}, and {reason}"))

    def make_room(self, request: Request, running: Running | None = None) -> Refusal | None:
        """For each copy of the request in turn, so with several the moves may not be the fewest."""
        for member in request.members:
            found = self._after_making_room(member, running)
            if isinstance(found, str):
                admissions = self.admissions
                answer = admissions.resize(member, running) if running else admissions.admit(member)
                if isinstance(answer, Placement):
                    return Refusal(member.name, f"{found}, aligned", self.proven)
                return answer._replace(
                    reason=f"{found}: {answer.reason}", suggestions=self._fixed([member.name])
                )
            self.admissions.hold(member, found)
            self.fits.append(found)
        self.proven &= not (request.copies > 1 and self.moves)
        return None

    def _fixed(self, skip: Collection[str]) -> tuple[str, ...]:
        grants = self.admissions.grants
        names = (name for name in grants if name not in skip and grants[name].placement.exclusive)
        return tuple(
            f"stop {name}, which cannot move: {reason}"
            for name in names
            if (reason := self.admissions.obstacle(name))
        )[:3]
