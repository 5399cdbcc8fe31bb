"""The NRI plugin: containerd or CRI-O asks it about each of a pod's containers."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from numapin.host.sysfs import read_machine
from numapin.integrations.kubernetes import nri, ttrpc
from numapin.integrations.kubernetes.protobuf import Message, field
from numapin.integrations.kubernetes.ttrpc import Frame
from numapin.integrations.systemd.notify import log
from numapin.lifecycle import pods
from numapin.model.errors import BadInput, HostCannot, NumapinError
from numapin.model.request import Request
from numapin.model.results import Event
from numapin.service.state import DaemonState

NAME, INDEX = "numapin", "90"  # late, so as to see the devices that other plugins add
RUNTIME_SERVICE = "nri.pkg.api.v1alpha1.Runtime"
RETRY_SECONDS = 2
DEADLINE_SECONDS = 2.0  # unless the runtime names its own
DEADLINE_SHARE = 0.75


class Plugin:
    """One connection's worth. The runtime sends a request only once the last is answered."""

    def __init__(self, state: DaemonState) -> None:
        self.state, self.seconds = state, DEADLINE_SECONDS
        self.pods: list[Message] = []
        self.containers: list[Message] = []
        self.methods: dict[str, Callable[[Message], bytes]] = {
            "Configure": self._configure,
            "Synchronize": self._synchronize,
            "CreateContainer": self._create,
            "UpdateContainer": self._update,
            "PostStartContainer": lambda m: self._started(m.message(1), m.message(2)),
            "StateChange": lambda m: self._started(m.message(2), m.message(3)),
            "Shutdown": lambda _: b"",
        }

    def answer(self, body: bytes) -> bytes:
        """A runtime that waits too long starts the container unplaced. An error makes it retry."""
        replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=lambda: replies.put(self._answer(body)), daemon=True).start()
        try:
            return replies.get(timeout=self.seconds * DEADLINE_SHARE)
        except queue.Empty:
            reason = "numapin is busy with another claim; this one will be tried again"
            return ttrpc.response(code=ttrpc.FAILED, reason=reason)

    def _answer(self, body: bytes) -> bytes:
        try:
            method, message = ttrpc.read_request(body)
            if method not in self.methods:
                return ttrpc.response(code=ttrpc.UNIMPLEMENTED, reason=f"method {method}")
            return ttrpc.response(self.methods[method](message))
        except NumapinError as error:
            reason = error.sentence
        except Exception as error:
            reason = f"an internal error: {error!r}"
        log(Event("refused", "", reason))
        return ttrpc.response(code=ttrpc.FAILED, reason=f"numapin: {reason}")

    def _configure(self, message: Message) -> bytes:
        self.seconds = min(max(message.integer(5), 0) / 1000, 60) or DEADLINE_SECONDS
        return nri.subscription(
            nri.CREATE_CONTAINER, nri.POST_START_CONTAINER, nri.UPDATE_CONTAINER
        )

    def _synchronize(self, message: Message) -> bytes:
        self.pods += message.messages(1)
        self.containers += message.messages(2)
        if message.integer(3):
            return field(2, 1)
        known = {pod.id: pod for pod in map(nri.read_pod, self.pods)}
        listed = [
            nri.read_container(one, known[one.text(2)])
            for one in self.containers
            if one.text(2) in known
        ]
        self.pods, self.containers = [], []
        self._catch_up_later([container for container in listed if container.running])
        self.state.report_link("nri", None)
        return b""

    def _wanted(self, container: nri.Container) -> Request | None:
        planner, tree = self.state.planner, self.state.site.host.tree
        machine = planner.machine if planner else read_machine(tree)
        return pods.wanted(container, tree, machine, self.state.config)

    def _create(self, message: Message) -> bytes:
        container = nri.read_container(message.message(2), nri.read_pod(message.message(1)))
        return pods.create(self.state.opened, self.state.site, container, self._wanted(container))

    def _update(self, message: Message) -> bytes:
        container = nri.read_container(message.message(2), nri.read_pod(message.message(1)))
        amounts = nri.read_amounts(message.message(3))
        return pods.resize(self.state.opened, self.state.site, container, amounts)

    def _started(self, pod: Message, container: Message) -> bytes:
        self._catch_up_later([nri.read_container(container, nri.read_pod(pod))])
        return b""

    def _catch_up_later(self, containers: list[nri.Container]) -> None:
        threading.Thread(target=self._catch_up, args=(containers,), daemon=True).start()

    def _catch_up(self, containers: list[nri.Container]) -> None:
        for container in (c for c in containers if not pods.is_placed(self.state.site, c)):
            try:
                if request := self._wanted(container):
                    with self.state.opened(True) as turn:
                        if pods.catch_up(turn, container, request):
                            log(Event("adopted", container.name, "placed after its start"))
            except (NumapinError, OSError) as error:
                log(Event("warning", container.name, f"runs unplaced: {error}"))


def converse(state: DaemonState, connection: socket.socket) -> None:
    """Until the config changes its mind. Any other end is an error."""
    settings, plugin, reader = state.config.kubernetes, Plugin(state), ttrpc.Reader()
    hello = ttrpc.request(RUNTIME_SERVICE, "RegisterPlugin", nri.registration(NAME, INDEX))
    connection.sendall(Frame(ttrpc.RUNTIME, 1, ttrpc.REQUEST, hello).encode())
    connection.settimeout(RETRY_SECONDS)
    while state.config.kubernetes == settings:
        data = None
        with suppress(TimeoutError):
            data = connection.recv(1 << 16)
        if data == b"":
            raise HostCannot("the runtime closed the connection")
        for frame in reader.feed(data or b""):
            if frame.connection == ttrpc.PLUGIN and frame.kind == ttrpc.REQUEST:
                reply = frame._replace(kind=ttrpc.RESPONSE, body=plugin.answer(frame.body))
                connection.sendall(reply.encode())
            elif reason := ttrpc.failure_in(frame.body):
                raise BadInput(f"the runtime refused the plugin: {reason}")


def run(state: DaemonState) -> None:
    while (settings := state.config.kubernetes).nri:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(settings.nri_socket)
                converse(state, connection)
        except (NumapinError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            state.report_link("nri", f"{settings.nri_socket}: {cause}; is NRI on in the runtime?")
            time.sleep(RETRY_SECONDS)
    state.links.pop("nri", None)
