"""Sets of CPU or node ids, in each encoding that the kernel and systemd use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from numapin.model.errors import BadInput, quoted

MAX_ID = 65535


class IdSet:
    __slots__ = ("mask",)

    def __init__(self, mask: int = 0) -> None:
        self.mask = mask

    @classmethod
    def of(cls, ids: Iterable[int]) -> IdSet:
        mask = 0
        for one in ids:
            mask |= 1 << one
        return cls(mask)

    @classmethod
    def union(cls, sets: Iterable[IdSet]) -> IdSet:
        mask = 0
        for one in sets:
            mask |= one.mask
        return cls(mask)

    @classmethod
    def parse(cls, text: str) -> IdSet:
        """Read a kernel list such as "0-3,8". Spaces may stand for commas, as in systemd."""
        mask = 0
        if " " in text or not text.isascii():
            text = "-".join(part.strip() for part in text.replace("\u2013", "-").split("-"))
        for part in text.replace(",", " ").split():
            first, dash, last = part.partition("-")
            ends = (first, last if dash else first)
            if not all(end.isascii() and end.isdigit() and len(end) < 9 for end in ends):
                raise BadInput(f"{quoted(text)} is not a list of ids", 'write it like "0-3,8"')
            low, high = int(ends[0]), int(ends[1])
            if low > high or high > MAX_ID:
                raise BadInput(f"{quoted(part)} is not a rising range of ids up to {MAX_ID}")
            mask |= (2 << high) - (1 << low)
        return cls(mask)

    @classmethod
    def parse_hex(cls, text: str) -> IdSet:
        """Read a mask in comma-separated 32-bit groups, padded or not."""
        try:
            groups = text.strip().lstrip("0,").split(",")  # most of a long mask is leading zeroes
            mask = int("".join(group.zfill(8) for group in groups), 16)
        except ValueError:
            mask = -1
        if mask < 0 or mask.bit_length() > MAX_ID + 1:
            raise BadInput(f"{quoted(text)} is not a hexadecimal mask")
        return cls(mask)

    def to_hex(self) -> str:
        shifts = range((self.mask.bit_length() - 1) // 32 * 32, -1, -32)
        return ",".join(f"{self.mask >> shift & 0xFFFFFFFF:x}" for shift in shifts)

    def to_bytes(self) -> bytes:
        return self.mask.to_bytes((self.mask.bit_length() + 7) // 8, "little")

    @property
    def first(self) -> int:
        return (self.mask & -self.mask).bit_length() - 1

    def ranges(self) -> Iterator[tuple[int, int]]:
        mask = self.mask
        while mask:
            low = mask & -mask
            above = (mask + low) & ~mask
            yield low.bit_length() - 1, above.bit_length() - 2
            mask &= -above

    def __str__(self) -> str:
        return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in self.ranges())

    def taskset(self) -> str:
        """As taskset prints it: a pair is "0,1", never "0-1"."""
        return ",".join(
            str(a) if a == b else f"{a}{',' if b == a + 1 else '-'}{b}" for a, b in self.ranges()
        )

    def named(self, noun: str) -> str:
        """For sentences: "node 1", "nodes 0-1", "no node"."""
        return f"{noun}{'s' if len(self) > 1 else ''} {self}" if self else f"no {noun}"

    def __repr__(self) -> str:
        return f"IdSet({str(self)!r})"

    def __iter__(self) -> Iterator[int]:
        for low, high in self.ranges():
            yield from range(low, high + 1)

    def __len__(self) -> int:
        return self.mask.bit_count()

    def __contains__(self, one: int) -> bool:
        return bool(self.mask >> one & 1)

    def __and__(self, other: IdSet) -> IdSet:
        return IdSet(self.mask & other.mask)

    def __or__(self, other: IdSet) -> IdSet:
        return IdSet(self.mask | other.mask)

    def __sub__(self, other: IdSet) -> IdSet:
        return IdSet(self.mask & ~other.mask)

    def __le__(self, other: IdSet) -> bool:
        return not self.mask & ~other.mask

    def __eq__(self, other: object) -> bool:
        return isinstance(other, IdSet) and self.mask == other.mask

    def __hash__(self) -> int:
        return hash(self.mask)


EMPTY = IdSet()
