"""The messages of containerd/nri's api.proto that numapin needs, by their field numbers."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numapin.inputs.documents import Field, Source
from numapin.inputs.request import check_settings, read_settings
from numapin.integrations.kubernetes.manifests import annotated_settings
from numapin.integrations.kubernetes.protobuf import Message, field
from numapin.model.errors import BadInput, quoted
from numapin.model.idset import IdSet
from numapin.model.names import parse_name
from numapin.model.quantity import MAX_BYTES, MAX_MILLICPUS, parse_page_size
from numapin.model.request import Qos, Request

CREATE_CONTAINER, POST_START_CONTAINER, UPDATE_CONTAINER = 4, 7, 8  # events
RUNNING = 3
MAX_PART = 63  # so that a pod's part of a name and its container's fit in 128


class Amounts(NamedTuple):
    millicpus: int
    memory_bytes: int  # the limit; the runtime is not told the request
    hugepages: Mapping[int, int]
    pinned: bool  # the kubelet or another plugin has chosen its cpuset


class Pod(NamedTuple):
    id: str
    prefix: str  # of its containers' workload names
    cgroup: str
    annotations: Mapping[str, str]
    amounts: Amounts

    @property
    def qos(self) -> Qos:
        if "besteffort" in self.cgroup:
            return "BestEffort"
        return "Burstable" if "burstable" in self.cgroup else "Guaranteed"


class Container(NamedTuple):
    id: str
    pod: Pod
    name: str  # as a workload
    running: bool
    restarted: bool
    amounts: Amounts
    environment: Sequence[str]
    device_files: Sequence[tuple[str, int, int]]  # character devices: path, major and minor


def read_amounts(resources: Message) -> Amounts:
    cpu = resources.message(2)
    shares, quota, period = (cpu.message(number).integer(1) for number in (1, 2, 3))
    # The kubelet rounds shares down, and they stop at 256 CPUs, where only a quota tells more.
    millicpus = -(-shares * 1000 // 1024) if shares > 2 else 0
    if millicpus >= 256_000 and quota > 0 < period:
        millicpus = quota * 1000 // period
    memory = resources.message(1).message(1).integer(1)
    limits = [(one.text(1), one.integer(2)) for one in resources.messages(3)]
    return Amounts(
        min(millicpus, MAX_MILLICPUS),
        memory if 0 < memory <= MAX_BYTES else 0,
        {parse_page_size(page): size for page, size in limits if 0 < size <= MAX_BYTES},
        bool(cpu.text(6) or cpu.text(7)),
    )


def _short(text: str) -> str:
    if len(text) <= MAX_PART:
        return text
    return f"{text[: MAX_PART - 9]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def workload_name(namespace: str, pod: str, container: str) -> str:
    return f"{_short(f'{namespace}_{pod}')}_{_short(container)}"


def _cgroup(parent: str) -> str:
    """CRI-O names a slice, whose dashes spell out its path. containerd gives the path."""
    if parent.endswith(".slice") and "/" not in parent:
        words = parent.removesuffix(".slice").split("-")
        return "".join(f"/{'-'.join(words[:end])}.slice" for end in range(1, len(words) + 1))
    return "/" + parent.strip("/")


def read_pod(message: Message) -> Pod:
    linux = message.message(8)
    return Pod(
        message.text(1),
        workload_name(message.text(4), message.text(2), ""),
        _cgroup(linux.text(3)),
        message.table(6),
        read_amounts(linux.message(2)),
    )


def read_container(message: Message, pod: Pod) -> Container:
    linux, environment = message.message(11), message.texts(8)
    amounts = read_amounts(linux.message(3))
    if any(entry.startswith("DRA_CPUSET_") for entry in environment):  # dra-driver-cpu's mark
        amounts = amounts._replace(pinned=True)
    return Container(
        message.text(1),
        pod,
        pod.prefix + _short(message.text(3)),
        message.integer(4) == RUNNING,
        message.table(6).get("io.kubernetes.container.restartCount", "0") != "0",
        amounts,
        environment,
        [(d.text(1), d.integer(3), d.integer(4)) for d in linux.messages(2) if d.text(2) == "c"],
    )


def request_of(container: Container) -> Request:
    """Without its devices, which only the host can tell from their files."""
    pod, amounts = container.pod, container.amounts
    if "\0" in pod.cgroup or re.search(r"/\.\.?(/|$)", pod.cgroup):
        raise BadInput(f"{quoted(pod.cgroup)} is not a cgroup")
    annotations = Field(dict(pod.annotations), Source("the pod's annotations"))
    request = Request(
        parse_name(container.name),
        millicpus=amounts.millicpus,
        memory_bytes=amounts.memory_bytes if pod.qos == "Guaranteed" else 0,
        hugepages=amounts.hugepages,
        qos=pod.qos,
        qos_reason="the kubelet says so",
        **read_settings(annotated_settings(annotations, container.name.removeprefix(pod.prefix))),
    )
    check_settings(request, annotations)
    return request


def registration(name: str, index: str) -> bytes:
    return field(1, name) + field(2, index)


def subscription(*events: int) -> bytes:
    return field(2, sum(1 << event - 1 for event in events))


def adjustment(
    cpus: IdSet, mems: IdSet, variables: Mapping[str, str], hook: Sequence[str]
) -> bytes:
    """The answer to CreateContainer."""
    create_runtime = field(2, field(1, hook[0]), *(field(2, word) for word in hook))
    cpu = field(2, field(6, str(cpus)), field(7, str(mems)))
    return field(
        1,
        *(field(4, field(1, key), field(2, value)) for key, value in variables.items()),
        field(5, create_runtime),
        field(6, field(2, cpu)),
    )


def update(container_id: str, cpus: IdSet, mems: IdSet, without_quota: bool) -> bytes:
    """The answer to UpdateContainer."""
    cpu = field(2, field(2, field(1, -1)) * without_quota, field(6, str(cpus)), field(7, str(mems)))
    return field(1, field(1, container_id), field(2, field(1, cpu)))
