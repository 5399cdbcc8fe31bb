"""Loads the object that was built with the package, through the system's libbpf."""

import errno
import os
from collections.abc import Callable, Collection, Iterator
from functools import partial

from numapin.probe._libbpf import ffi
from numapin.probe.loader import NOT_PERMITTED, TYPE_CHECKING, Lack

if TYPE_CHECKING:
    from typing import Any

LIBRARY = "libbpf.so.1"


def _open_library() -> "Any":
    return ffi.dlopen(LIBRARY)


class WithLibbpf:
    def __init__(self, path: str) -> None:
        self._lib = _open_library()
        self._path = path
        self.hooks: dict[str, str] = {}
        # One program that the kernel refuses fails the whole object, so then each is tried alone.
        if not self._load(None):
            accepted = [function for function in list(self.hooks) if self._loads_alone(function)]
            if not accepted or not self._load(accepted):
                raise Lack("this kernel refuses every probe", "they need Linux 5.10 or later")
        found = {name: self._lib.bpf_program__fd(one) for name, one in self._programs.items()}
        self.programs = {name: descriptor for name, descriptor in found.items() if descriptor >= 0}

    def _each_program(self) -> Iterator[object]:
        program = ffi.NULL
        while program := self._lib.bpf_object__next_program(self._object, program):
            yield program

    def _load(self, only: Collection[str] | None) -> bool:
        lib = self._lib
        self._object = lib.bpf_object__open_file(os.fsencode(self._path), ffi.NULL)
        if not self._object:
            raise Lack(f"{self._path}: {os.strerror(ffi.errno)}", "install numapin again")
        self._programs: dict[str, Any] = {
            os.fsdecode(ffi.string(lib.bpf_program__name(one))): one for one in self._each_program()
        }
        for function, program in self._programs.items():
            self.hooks[function] = os.fsdecode(ffi.string(lib.bpf_program__section_name(program)))
            lib.bpf_program__set_autoload(program, only is None or function in only)
        if (error := -lib.bpf_object__load(self._object)) == errno.EPERM:
            raise NOT_PERMITTED
        if error:
            lib.bpf_object__close(self._object)
        return not error

    def _loads_alone(self, function: str) -> bool:
        if loads := self._load([function]):
            self._lib.bpf_object__close(self._object)
        return loads

    def attach(self, function: str, hook: str) -> Callable[[], object] | None:
        (kind, _, name), program = hook.partition("/"), self._programs[function]
        if kind == "raw_tp":
            link = self._lib.bpf_program__attach_raw_tracepoint(program, name.encode())
        else:
            link = self._lib.bpf_program__attach(program)
        return partial(self._lib.bpf_link__destroy, link) if link else None

    def _map(self, table: str) -> int:
        return int(self._lib.bpf_object__find_map_fd_by_name(self._object, table.encode()))

    def keys(self, table: str, size: int) -> list[bytes]:
        found, descriptor, key = list[bytes](), self._map(table), ffi.new("char[]", size)
        while not self._lib.bpf_map_get_next_key(descriptor, key if found else ffi.NULL, key):
            found.append(bytes(ffi.buffer(key)))
        return found

    def get(self, table: str, key: bytes, size: int) -> bytes:
        value = ffi.new("char[]", size)
        self._lib.bpf_map_lookup_elem(self._map(table), key, value)
        return bytes(ffi.buffer(value))

    def put(self, table: str, key: bytes, value: bytes) -> bool:
        return not self._lib.bpf_map_update_elem(self._map(table), key, value, 0)

    def delete(self, table: str, key: bytes) -> None:
        self._lib.bpf_map_delete_elem(self._map(table), key)

    def info(self, function: str, size: int) -> bytes:
        info = ffi.new("char[]", size)
        self._lib.bpf_obj_get_info_by_fd(self.programs[function], info, ffi.new("uint32_t *", size))
        return bytes(ffi.buffer(info))
