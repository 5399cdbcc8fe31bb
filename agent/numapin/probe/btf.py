"""Where the running kernel has a structure's members. bcc, unlike libbpf, does not look it up."""

import ctypes
from collections.abc import Iterator
from typing import Any

STRUCT, UNION = 4, 5


class Btf:
    def __init__(self, lib: Any) -> None:
        """`lib` is bcc's library, through which any version of libbpf can be reached."""
        lib.btf__parse_raw.restype = ctypes.c_void_p
        lib.btf__type_by_id.restype = ctypes.POINTER(ctypes.c_uint32)
        lib.btf__name_by_offset.restype = ctypes.c_char_p
        self._lib, self._btf = lib, ctypes.c_void_p(lib.btf__parse_raw(b"/sys/kernel/btf/vmlinux"))

    def _members(self, type_id: int, base: int) -> Iterator[tuple[str, int, int]]:
        """Name, type and offset in bits, with those of anonymous members in their place."""
        lib, btf = self._lib, self._btf
        words = lib.btf__type_by_id(btf, lib.btf__resolve_type(btf, type_id))
        if not words or words[1] >> 24 & 31 not in (STRUCT, UNION):
            return
        for at in range(3, 3 + 3 * (words[1] & 0xFFFF), 3):
            bits = base + (words[at + 2] & 0xFFFFFF)
            if words[at]:
                yield lib.btf__name_by_offset(btf, words[at]).decode(), words[at + 1], bits
            else:
                yield from self._members(words[at + 1], bits)

    def offset(self, structure: str, path: str) -> int | None:
        type_id, bits = self._lib.btf__find_by_name_kind(self._btf, structure.encode(), STRUCT), 0
        for name in path.split("."):
            found = next((one for one in self._members(type_id, bits) if one[0] == name), None)
            if found is None:
                return None
            _, type_id, bits = found
        return bits // 8
