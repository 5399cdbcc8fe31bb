"""NRI's framing: two ttrpc connections, multiplexed over one socket."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from numapin.integrations.kubernetes.protobuf import Message, field
from numapin.model.errors import BadInput

PLUGIN, RUNTIME = 1, 2  # the connections, named for the side that serves
REQUEST, RESPONSE = 1, 2
OK, FAILED, UNIMPLEMENTED = 0, 2, 12  # gRPC's status codes
MAX_BYTES = 4 << 20
CHUNK_BYTES = 4096  # the runtime drops a connection over an outer frame that exceeds its buffer

OUTER = struct.Struct(">II")  # connection, length
INNER = struct.Struct(">IIBB")  # length, stream, type, flags


class Frame(NamedTuple):
    connection: int
    stream: int
    kind: int
    body: bytes

    def encode(self) -> bytes:
        data = INNER.pack(len(self.body), self.stream, self.kind, 0) + self.body
        chunks = (data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES))
        return b"".join(OUTER.pack(self.connection, len(chunk)) + chunk for chunk in chunks)


class Reader:
    def __init__(self) -> None:
        self._outer = bytearray()
        self._inner = {PLUGIN: bytearray(), RUNTIME: bytearray()}

    def feed(self, data: bytes) -> Iterator[Frame]:
        self._outer += data
        while len(self._outer) >= OUTER.size:
            connection, length = OUTER.unpack_from(self._outer)
            if connection not in self._inner or length > MAX_BYTES + INNER.size:
                raise BadInput(f"not NRI: a frame of {length} bytes for connection {connection}")
            if len(self._outer) < (end := OUTER.size + length):
                break
            self._inner[connection] += self._outer[OUTER.size : end]
            del self._outer[:end]
            yield from self._frames(connection)

    def _frames(self, connection: int) -> Iterator[Frame]:
        data = self._inner[connection]
        while len(data) >= INNER.size:
            length, stream, kind, _ = INNER.unpack_from(data)
            if length > MAX_BYTES:
                raise BadInput(f"not NRI: a message of {length} bytes", "the limit is 4Mi")
            if len(data) < (end := INNER.size + length):
                break
            body = bytes(data[INNER.size : end])
            del data[:end]
            yield Frame(connection, stream, kind, body)


def request(service: str, method: str, payload: bytes) -> bytes:
    return field(1, service) + field(2, method) + field(3, payload)


def read_request(body: bytes) -> tuple[str, Message]:
    message = Message(body)
    return message.text(2), message.message(3)


def response(payload: bytes = b"", code: int = OK, reason: str = "") -> bytes:
    return field(1, field(1, code), field(2, reason)) + field(2, payload)


def failure_in(body: bytes) -> str | None:
    status = Message(body).message(1)
    return status.text(2) or "no reason given" if status.integer(1) else None
