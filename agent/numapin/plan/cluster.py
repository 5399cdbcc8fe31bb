"""The nodes of a cluster as they will be, once the pods that are bound to them have started."""

from collections.abc import Iterable
from typing import NamedTuple

from numapin.model.config import Config
from numapin.model.errors import BadInput
from numapin.model.hosts import HostState
from numapin.model.placement import Placement
from numapin.model.request import Request
from numapin.plan.admission import Admissions
from numapin.plan.planner import Planner
from numapin.plan.scheduler import fullness
from numapin.plan.supply import terms_for

BEST_SCORE = 10  # the scheduler's own bound


class Verdict(NamedTuple):
    refusal: str = ""
    score: int = 0


def _claimed(pod: Request, container: Request, config: Config) -> bool:
    """Whether a node with this config makes a claim for the container."""
    own = pod._replace(millicpus=container.millicpus, hugepages=container.hugepages)
    return not terms_for(own, config).floats


def may_be_claimed(pod: Request) -> bool:
    return any(_claimed(pod, container, Config()) for container in pod.containers)


def nameless(pod: Request) -> Request:
    """What replicas have in common."""
    containers = (one._replace(name=one.name.removeprefix(pod.name)) for one in pod.containers)
    return pod._replace(name="", containers=tuple(containers))


class ClusterNode:
    def __init__(self, host: HostState) -> None:
        self.host, self._planner = host, Planner(host.machine, host.config)
        self.expect(())

    def _yet_to_claim(self, pod: Request) -> Request:
        """Its init containers have ended once any other has a claim."""
        held = {holding.holder for holding in self.host.holdings}
        has_started = any(one.name in held and one.role == "app" for one in pod.containers)
        return pod._replace(
            containers=tuple(
                one
                for one in pod.containers
                if one.name not in held
                and not (has_started and one.role == "init")
                and _claimed(pod, one, self.host.config)
            )
        )

    def expect(self, bound: Iterable[Request]) -> None:
        """Holds room for what these pods have yet to claim, in their order."""
        waiting = [rest for rest in map(self._yet_to_claim, bound) if rest.containers]
        rooms = {rest.name for rest in waiting}  # which the node may hold for the same containers
        held = [holding for holding in self.host.holdings if holding.holder not in rooms]
        self._admissions = Admissions(self._planner, neighbours=held)
        self._last: tuple[Request, Verdict] | None = None
        for rest in waiting:
            if isinstance(answer := self._admit(rest), Placement):
                self._admissions.hold(rest, answer)
                for part in answer.containers:  # by name, for a pod that is to be near one
                    self._admissions.hold(Request(part.name), part._replace(memory=()))
        holdings = tuple(self._admissions.holdings())
        self._fullness = fullness(self._planner, self.host._replace(holdings=holdings))

    def _admit(self, pod: Request) -> Placement | str:
        try:
            answer = self._admissions.admit(pod, advise=False)
        except BadInput as error:  # it lacks a NIC that other nodes may have
            return error.message
        return answer if isinstance(answer, Placement) else answer.reason

    def judge(self, pod: Request) -> Verdict:
        """Of a `nameless` pod. Replicas come in a row, and each changes only one node."""
        if self._last is None or self._last[0] != pod:
            self._last = pod, self._verdict(pod)
        return self._last[1]

    def _verdict(self, pod: Request) -> Verdict:
        """An aligned place outscores any other. Among those, the strategy decides."""
        own = tuple(one for one in pod.containers if _claimed(pod, one, self.host.config))
        if not own:
            return Verdict()
        if isinstance(answer := self._admit(pod._replace(containers=own)), str):
            return Verdict(answer)
        is_packed = (pod.strategy or self.host.config.strategy) == "pack"
        share = self._fullness if is_packed else 1 - self._fullness
        return Verdict(score=round(BEST_SCORE * (1 + share) / 2) if answer.preferred else 0)
