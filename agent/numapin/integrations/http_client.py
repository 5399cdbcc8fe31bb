"""JSON over HTTP. No redirect and no proxy is followed, so credentials go nowhere else."""

import http.client
import json
import os
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import urlsplit

from numapin.model.endpoint import Endpoint
from numapin.model.errors import BadInput, HostCannot, quoted

TIMEOUT_SECONDS = 30
MAX_REPLY_BYTES = 16 << 20
STRICT_X509_ERRORS = range(80, 95)  # OpenSSL's codes for what only its strict checks refuse


class Rejected(HostCannot):
    def __init__(self, status: int, message: str) -> None:
        denied = status in (401, 403)
        super().__init__(message, "check the credentials and their rights" if denied else "")
        self.status = status


def _tls(endpoint: Endpoint) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=endpoint.authority or None)
    if endpoint.certificate:
        with open(os.memfd_create("client"), "w") as file:  # ssl reads a key only from a path
            print(endpoint.certificate, endpoint.key, sep="\n", file=file, flush=True)
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
    return context


def _explanation(data: bytes) -> str:
    try:
        body = json.loads(data)
        text = body["message"] if "message" in body else body["errors"][0]["detail"]
    except (ValueError, LookupError, TypeError, RecursionError):
        text = data.decode(errors="replace")
    return " ".join(str(text).split())[:400]


class Client:
    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str]) -> None:
        self.endpoint, self.headers = endpoint, {"Accept": "application/json", **headers}
        try:
            self.url = urlsplit(endpoint.url)
            self.port = self.url.port or {"http": 80, "https": 443}[self.url.scheme]
            if not self.url.hostname or self.url.username:
                raise ValueError
        except (ValueError, KeyError):
            hint = "write it like https://host:port/path, with no user in it"
            raise BadInput(f"{quoted(endpoint.url)} is not a service's URL", hint) from None
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise BadInput("the token is not one line of ASCII", "copy it again")

    def _connect(self) -> http.client.HTTPConnection:
        host = self.url.hostname or ""
        connection = http.client.HTTPConnection(host, self.port)
        tls = _tls(self.endpoint) if self.url.scheme == "https" else None
        connection.sock = socket.create_connection((host, self.port), TIMEOUT_SECONDS)
        if tls:
            name = self.endpoint.server_name or host
            connection.sock = tls.wrap_socket(connection.sock, server_hostname=name)
        return connection

    @contextmanager
    def _reply(
        self, method: str, path: str, body: Any, kind: str
    ) -> Iterator[http.client.HTTPResponse]:
        text = None if body is None else json.dumps(body)
        headers = self.headers if body is None else {**self.headers, "Content-Type": kind}
        try:
            with closing(self._connect()) as connection:
                connection.request(method, self.url.path.rstrip("/") + path, text, headers)
                if (reply := connection.getresponse()).status < 300:
                    yield reply
                    return
                data = reply.read(MAX_REPLY_BYTES)
        except (OSError, ValueError, RecursionError, http.client.HTTPException) as error:
            hint = "check the URL, the certificates, and that the service runs"
            if getattr(error, "verify_code", None) in STRICT_X509_ERRORS:
                hint = "Python 3.13 and later refuse such an authority: have it issued anew"
            raise HostCannot(f"{self.endpoint.url}: {error}", hint) from error
        cause = f"{method} {path.partition('?')[0]} gave {reply.status}: {_explanation(data)}"
        raise Rejected(reply.status, f"{self.endpoint.url}: {cause}")

    def call(self, method: str, path: str, body: Any = None, kind: str = "application/json") -> Any:
        with self._reply(method, path, body, kind) as reply:
            return json.loads(reply.read(MAX_REPLY_BYTES) or b"null")

    def stream(self, path: str) -> Iterator[Any]:
        """Each line of the reply, as it arrives."""
        with self._reply("GET", path, None, "") as reply:
            while line := reply.readline(MAX_REPLY_BYTES):
                yield json.loads(line)
