"""HTTP on a Unix socket, and for metrics on TCP. Each caller has only so many threads."""

import grp
import json
import os
import re
import socket
import socketserver
import struct
import threading
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import h11

from numapin.inputs.documents import Field, Source, decode, parse_json
from numapin.integrations.systemd.notify import log
from numapin.model.errors import HostCannot, NumapinError
from numapin.model.results import Event
from numapin.reports import placements_json
from numapin.service.routes import PUBLIC, ROUTES, Call, Route
from numapin.service.state import DaemonState

MAX_BODY_BYTES = 1 << 20
REQUEST_SECONDS = 10  # for the whole request to arrive, however slowly it drips
MAX_PER_CALLER, MAX_UNPRIVILEGED, MAX_PRIVILEGED = 8, 64, 256
STATUS = {1: 409, 2: 400, 3: 503}
SO_PEERGROUPS = 59
NAMED = r"(/v1/(?:workloads|nodes)/)(.*?)(/move|/drain|/events)?"


class HttpError(Exception):
    def __init__(self, status: int, message: str, hint: str = "") -> None:
        self.status, self.view = status, {"error": message, "hint": hint}


def _credentials(connection: socket.socket) -> tuple[int, int, int]:
    """The pid, the uid and the gid."""
    return struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))


def _caller(connection: socket.socket, address: Any, group: str | None) -> tuple[object, bool]:
    """Who it is, and whether it may change things, by what the kernel saw when it connected."""
    if connection.family != socket.AF_UNIX:
        return address[0], False
    _, uid, gid = _credentials(connection)
    groups = {gid}
    with suppress(OSError):
        groups |= set(
            memoryview(connection.getsockopt(socket.SOL_SOCKET, SO_PEERGROUPS, 1024)).cast("I")
        )
    with suppress(KeyError):
        return uid, uid == 0 or (group is not None and grp.getgrnam(group).gr_gid in groups)
    return uid, False


class _Exchange:
    """One request and its reply. The connection is then closed."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.http = connection, h11.Connection(h11.SERVER)
        self.deadline = time.monotonic() + REQUEST_SECONDS

    def _next(self) -> Any:
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                if self.http.they_are_waiting_for_100_continue:
                    self._send(h11.InformationalResponse(status_code=100, headers=[]))
                self.connection.settimeout(max(self.deadline - time.monotonic(), 0.001))
                self.http.receive_data(self.connection.recv(1 << 16))
        except h11.RemoteProtocolError as error:
            raise HttpError(error.error_status_hint, f"not valid HTTP: {error}") from None
        except TimeoutError:
            raise HttpError(
                408, "the request did not arrive", f"send it within {REQUEST_SECONDS}s"
            ) from None
        if isinstance(event, h11.ConnectionClosed):
            raise ConnectionAbortedError
        return event

    def _send(self, event: Any) -> None:
        self.connection.settimeout(REQUEST_SECONDS)
        self.connection.sendall(self.http.send(event) or b"")

    def _body(self, announced: int) -> Field:
        data = bytearray()
        while announced <= MAX_BODY_BYTES >= len(data) and isinstance(
            event := self._next(), h11.Data
        ):
            data += event.data
        if max(announced, len(data)) > MAX_BODY_BYTES:
            raise HttpError(413, "the body is too large", "the limit is 1Mi")
        return Field(parse_json(decode(bytes(data), "body") or "{}"), Source("body"))

    def answer(
        self, state: DaemonState, routes: Mapping[tuple[str, str], Route], privileged: bool
    ) -> tuple[int, Any]:
        request = self._next()
        path, name = unquote(request.target.decode().partition("?")[0]), None
        if found := re.fullmatch(NAMED, path, re.DOTALL):
            path, name = f"{found[1]}{{name}}{found[3] or ''}", found[2]
        if not (route := routes.get((request.method.decode(), path))):
            raise HttpError(404, "no such route", "GET /openapi.json on the Unix socket lists them")
        if route.privileged and not privileged:
            raise HttpError(403, "only root, or the config's service.group, may do this")
        try:
            pid = _credentials(self.connection)[0] if route.privileged else 0
            body = self._body(int(dict(request.headers).get(b"content-length", 0)))
            view = route.handle(Call(state, name, body, pid))
        except NumapinError as error:
            return STATUS[error.exit_status], placements_json.error(error)
        return 503 if isinstance(view, dict) and view.get("ok") is False else 200, view

    def reply(self, status: int, view: Any) -> None:
        text = isinstance(view, bytes)
        data = view if text else json.dumps(view).encode() + b"\n"
        kind = "text/plain; version=0.0.4; charset=utf-8" if text else "application/json"
        headers = [
            ("Content-Type", kind),
            ("Content-Length", str(len(data))),
            ("Connection", "close"),
        ]
        self._send(h11.Response(status_code=status, headers=headers))
        self._send(h11.Data(data))


class Server(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, state: DaemonState, address: str | tuple[str, int]) -> None:
        self.state, self.routes = state, ROUTES if isinstance(address, str) else PUBLIC
        self._open: Counter[tuple[object, bool]] = Counter()
        self._callers: dict[socket.socket, tuple[object, bool]] = {}
        self._counting = threading.Lock()
        if isinstance(address, str):
            self.address_family = socket.AF_UNIX
            with suppress(FileNotFoundError):
                os.unlink(address)
        elif ":" in address[0]:
            self.address_family = socket.AF_INET6
        try:
            super().__init__(address, socketserver.BaseRequestHandler)  # type: ignore[arg-type]
            if isinstance(address, str):
                os.chmod(address, 0o666)
        except OSError as error:
            raise HostCannot(
                f"cannot listen on {address}: {error.strerror}", "is it in use?"
            ) from error
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        """Unlike serve_forever, this never wakes while nobody calls."""
        while self.socket.fileno() >= 0:
            with suppress(OSError, ValueError):
                self.handle_request()

    def stop(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        caller = _caller(request, client_address, self.state.config.service.group)
        with self._counting:
            alike = sum(
                count for (_, privileged), count in self._open.items() if privileged == caller[1]
            )
            if alike >= (MAX_PRIVILEGED if caller[1] else MAX_UNPRIVILEGED):
                return False
            if not caller[1] and self._open[caller] >= MAX_PER_CALLER:
                return False
            self._open[caller] += 1
            self._callers[request] = caller
        return True

    def finish_request(self, request: Any, client_address: Any) -> None:
        exchange = _Exchange(request)
        try:
            status, view = exchange.answer(self.state, self.routes, self._callers[request][1])
        except HttpError as rejected:
            status, view = rejected.status, rejected.view
        except ConnectionError:
            return
        except Exception as error:
            log(Event("warning", "", f"an API request failed: {error!r}"))
            status, view = 500, {"error": "an internal error", "hint": "see the journal"}
        with suppress(OSError, h11.LocalProtocolError):
            exchange.reply(status, view)

    def close_request(self, request: Any) -> None:
        with self._counting:
            if caller := self._callers.pop(request, None):
                self._open -= Counter([caller])
        request.close()
