"""Runs the extender: HTTP on loopback for the scheduler, and watches of the API server."""

import json
import threading
import time
from collections.abc import Callable, Collection
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

from numapin.integrations.kubernetes import api_server
from numapin.integrations.kubernetes.kubeconfig import read_kubeconfig
from numapin.integrations.systemd.notify import log
from numapin.model.errors import HostCannot, NumapinError
from numapin.model.results import Event, Json
from numapin.service.extender import Extender

MAX_BODY_BYTES = 16 << 20
RETRY_SECONDS = 2
NOT_UNDERSTOOD = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Watch(NamedTuple):
    path: str
    fields: str
    key: str  # of an object's metadata
    changed: Callable[[Json, bool], None]
    keep_only: Callable[[Collection[str]], None]
    is_current: threading.Event

    def follow(self, kubeconfig: str) -> None:
        while True:
            try:
                endpoint, keys = read_kubeconfig(kubeconfig), []  # read anew: certificates rotate
                for page in api_server.pages(endpoint, self.path, self.fields):
                    for one in page["items"]:
                        keys.append(one["metadata"][self.key])
                        self.changed(one, False)
                self.keep_only(keys)
                self.is_current.set()
                version = page["metadata"]["resourceVersion"]
                for kind, one in api_server.events(endpoint, self.path, self.fields, version):
                    self.changed(one, kind == "DELETED")
            except NumapinError as error:
                log(Event("warning", "", error.sentence))
            except NOT_UNDERSTOOD as error:
                log(Event("warning", "", f"{self.path} is not understood ({error!r})"))
            finally:
                self.is_current.clear()
            time.sleep(RETRY_SECONDS)


class _Handler(BaseHTTPRequestHandler):
    timeout = 10

    def __init__(self, extender: Extender, watches: list[Watch], *arguments: Any) -> None:
        self.extender, self.watches = extender, watches
        super().__init__(*arguments)

    def _answer(self) -> tuple[int, object]:
        if (verb := self.path.lstrip("/")) not in ("filter", "prioritize", "bind"):
            return 404, {"Error": "the verbs are filter, prioritize and bind"}
        try:
            if not 0 <= (size := int(self.headers.get("Content-Length", 0))) <= MAX_BODY_BYTES:
                return 413, {"Error": "the limit is 16Mi"}
            call = json.loads(self.rfile.read(size))
            if not all(watch.is_current.is_set() for watch in self.watches):
                return 200, {"Error": "numapin: the extender has yet to hear from the API server"}
            return 200, getattr(self.extender, verb)(call)
        except NOT_UNDERSTOOD as error:
            return 200, {"Error": f"numapin: not understood ({error!r}); is nodeCacheCapable on?"}

    def do_POST(self) -> None:
        status, view = self._answer()
        data = json.dumps(view).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024  # the scheduler binds a burst of pods at once


def run(kubeconfig: str, port: int) -> None:
    read_kubeconfig(kubeconfig)
    extender = Extender(lambda *pod: api_server.bind(read_kubeconfig(kubeconfig), *pod))
    watches = [
        Watch(
            api_server.TOPOLOGIES,
            "",
            "name",
            extender.topology_changed,
            extender.keep_nodes,
            threading.Event(),
        ),
        Watch(
            api_server.PODS,
            api_server.BOUND_AND_ALIVE,
            "uid",
            extender.pod_changed,
            extender.keep_pods,
            threading.Event(),
        ),
    ]
    try:
        server = _Server(("127.0.0.1", port), partial(_Handler, extender, watches))
    except OSError as error:
        raise HostCannot(
            f"cannot listen on port {port}: {error.strerror}", "is it in use?"
        ) from error
    for watch in watches:
        threading.Thread(target=watch.follow, args=[kubeconfig], daemon=True).start()
    server.serve_forever()
