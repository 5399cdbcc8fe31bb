"""Protobuf's wire format, by field number. The library would add a third to the daemon's size."""

from __future__ import annotations

from numapin.model.errors import BadInput

VARINT, FIXED_64, BYTES, FIXED_32 = 0, 1, 2, 5


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value & (1 << 64) - 1, at + shift + 1
    raise BadInput("protobuf: a number is cut short or too long")


class Message:
    """One level. A field that is absent, or of another wire type, reads as its default."""

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._blobs: dict[int, list[bytes]] = {}
        at = 0
        while at < len(data):
            tag, at = _read_varint(data, at)
            number, kind = tag >> 3, tag & 7
            if kind == VARINT:
                self._numbers[number], at = _read_varint(data, at)
            elif kind == BYTES:
                length, at = _read_varint(data, at)
                self._blobs.setdefault(number, []).append(data[at : at + length])
                at += length
            elif kind in (FIXED_32, FIXED_64):
                at += 4 if kind == FIXED_32 else 8
            else:
                raise BadInput(f"protobuf: field {number} has wire type {kind}")
        if at > len(data):
            raise BadInput("protobuf: a field is cut short")

    def integer(self, number: int) -> int:
        value = self._numbers.get(number, 0)
        return value - (value >> 63 << 64)

    def blob(self, number: int) -> bytes:
        return self._blobs.get(number, [b""])[-1]

    def text(self, number: int) -> str:
        return self.blob(number).decode(errors="replace")

    def texts(self, number: int) -> list[str]:
        return [blob.decode(errors="replace") for blob in self._blobs.get(number, ())]

    def message(self, number: int) -> Message:
        return Message(self.blob(number))

    def messages(self, number: int) -> list[Message]:
        return [Message(blob) for blob in self._blobs.get(number, ())]

    def table(self, number: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in self.messages(number)}


def _varint(value: int) -> bytes:
    value &= (1 << 64) - 1
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])


def field(number: int, *parts: int | str | bytes) -> bytes:
    """One number, or text, or a message made of the encoded fields given."""
    if parts and isinstance(parts[0], int):
        return _varint(number << 3 | VARINT) + _varint(parts[0])
    data = b"".join(part if isinstance(part, bytes) else str(part).encode() for part in parts)
    return _varint(number << 3 | BYTES) + _varint(len(data)) + data
