"""Answers the stock kube-scheduler's filter, prioritize and bind calls."""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress

from numapin.inputs.request import ANNOTATION
from numapin.integrations.kubernetes import nrt
from numapin.integrations.kubernetes.pod_objects import request_of
from numapin.model.errors import BadInput, NumapinError
from numapin.model.request import Request
from numapin.model.results import Json
from numapin.plan.cluster import ClusterNode, Verdict, may_be_claimed, nameless

MOST_AWAITING = 10_000  # pods that were filtered, and are yet to be bound
SILENT = "this node publishes no state, and the pod has numapin's annotations"

Binder = Callable[[str, str, str, str], None]  # takes a pod's namespace, name and UID, and a node


def _has_annotations(pod: Json) -> bool:
    return any(key.startswith(ANNOTATION) for key in pod["metadata"].get("annotations") or ())


class Extender:
    def __init__(self, binder: Binder) -> None:
        self._binder, self._lock = binder, threading.RLock()
        self._nodes: dict[str, ClusterNode] = {}
        self._damaged: dict[str, str] = {}  # why a node's state cannot be read
        self._bound: defaultdict[str, dict[str, Request]] = defaultdict(dict)  # by node and UID
        self._awaiting: dict[str, Request | None] = {}  # by UID
        self._scores: tuple[str, dict[str, int]] = ("", {})  # of the pod last filtered

    def _recount(self, node: str) -> None:
        if node in self._nodes:
            self._nodes[node].expect(self._bound[node].values())

    def _set_bound(self, node: str, uid: str, request: Request | None) -> None:
        if self._bound[node].get(uid) == request:
            return
        if request:
            self._bound[node][uid] = request
        else:
            del self._bound[node][uid]
        self._recount(node)

    def topology_changed(self, topology: Json, is_gone: bool) -> None:
        name = topology["metadata"]["name"]
        with self._lock:
            self._nodes.pop(name, None)
            self._damaged.pop(name, None)
            try:
                if not is_gone and (host := nrt.state_in(topology)):
                    self._nodes[name] = ClusterNode(host)
            except BadInput as error:
                self._damaged[name] = error.sentence
            self._recount(name)

    def keep_nodes(self, names: Collection[str]) -> None:
        with self._lock:
            for name in (self._nodes.keys() | self._damaged.keys()) - set(names):
                self.topology_changed({"metadata": {"name": name}}, is_gone=True)

    def pod_changed(self, pod: Json, is_gone: bool) -> None:
        request = None
        with suppress(BadInput):  # its node refuses it too
            request = None if is_gone else request_of(pod)
        with self._lock:
            wanted = request if request and may_be_claimed(request) else None
            self._set_bound(pod["spec"]["nodeName"], pod["metadata"]["uid"], wanted)

    def keep_pods(self, uids: Collection[str]) -> None:
        with self._lock:
            for node, pods in self._bound.items():
                for uid in pods.keys() - set(uids):
                    self._set_bound(node, uid, None)

    def _judge(self, node: str, request: Request, if_silent: str = "") -> Verdict:
        if node in self._nodes:
            return self._nodes[node].judge(request)
        return Verdict(self._damaged.get(node, if_silent))

    def _verdicts(self, pod: Json, names: list[str]) -> dict[str, Verdict]:
        uid, has_annotations = pod["metadata"]["uid"], _has_annotations(pod)
        try:
            request = request_of(pod)
        except BadInput as error:
            if has_annotations:
                return dict.fromkeys(names, Verdict(error.sentence))
            request = Request("")
        with self._lock:
            self._awaiting[uid] = request if may_be_claimed(request) else None
            if len(self._awaiting) > MOST_AWAITING:
                del self._awaiting[next(iter(self._awaiting))]
            if not self._awaiting[uid]:
                return dict.fromkeys(names, Verdict())
            alike = nameless(request)
            return {name: self._judge(name, alike, SILENT * has_annotations) for name in names}

    def filter(self, call: Json) -> Json:
        verdicts = self._verdicts(call["Pod"], call["NodeNames"])
        self._scores = call["Pod"]["metadata"]["uid"], {n: v.score for n, v in verdicts.items()}
        refusals = {name: f"numapin: {v.refusal}" for name, v in verdicts.items() if v.refusal}
        return {"NodeNames": [n for n in verdicts if n not in refusals], "FailedNodes": refusals}

    def prioritize(self, call: Json) -> list[Json]:
        uid, scores = self._scores
        if uid != call["Pod"]["metadata"]["uid"]:
            scores = {n: v.score for n, v in self._verdicts(call["Pod"], call["NodeNames"]).items()}
        return [{"Host": name, "Score": scores.get(name, 0)} for name in call["NodeNames"]]

    def bind(self, call: Json) -> Json:
        """The scheduler filters the next pod before it binds this one, so it is judged again."""
        uid, node = call["PodUID"], call["Node"]
        with self._lock:
            if uid not in self._awaiting:
                return {"Error": "numapin: this pod was not filtered here; it will be tried again"}
            request = self._awaiting.pop(uid)
            if request and (no := self._judge(node, nameless(request)).refusal):
                return {"Error": f"numapin: another pod came first on {node}: {no}"}
            self._set_bound(node, uid, request)
        try:
            self._binder(call["PodNamespace"], call["PodName"], uid, node)
        except NumapinError as error:
            with self._lock:
                self._set_bound(node, uid, None)
            return {"Error": f"numapin: {error.sentence}"}
        return {}
