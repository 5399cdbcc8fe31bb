"""Compiles the probes' sources on this host with bcc, which gets no header of the kernel's."""

import ctypes
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from bcc import BPF
from bcc.libbcc import lib

from numapin.probe.btf import Btf
from numapin.probe.loader import NOT_PERMITTED, SOURCES

# All that bcc's prelude includes. with_bcc.h becomes the first, and the others are left empty.
HEADERS = """linux/kconfig.h linux/compiler_types.h linux/types.h linux/bpf_common.h linux/version.h
    linux/log2.h uapi/linux/bpf.h uapi/linux/if_packet.h asm/page.h asm/types.h""".split()
PROGRAM_TYPES = {
    "tp_btf": BPF.RAW_TRACEPOINT,
    "raw_tp": BPF.RAW_TRACEPOINT,
    "kprobe": BPF.KPROBE,
    "perf_event": BPF.PERF_EVENT,
}
HOOK = r'HOOK\("(.+)"\)\s*int (\w+)'
# As bytes, since bcc would otherwise compile a printer for every member of every slot.
MAP = r'struct \2_value { char bytes[sizeof(\4)]; }; BPF_TABLE("\1", \3, struct \2_value, \2, \5)'


def _source() -> str:
    names = re.findall(r'#include "(.+)"', Path(SOURCES, "probes.c").read_text())
    return "".join(Path(SOURCES, name).read_text() for name in names if name != "with_clang.h")


def _in_bccs_words(source: str, btf: Btf) -> str:
    """bcc finds maps and their uses in the text itself, so macros cannot do this."""

    def address(use: re.Match[str]) -> str:
        base, structure, path = use.groups()
        if (offset := btf.offset(structure, path)) is None:
            return "((u64 (*)(void))0xbad)()"  # no such helper, so only this probe is refused
        return f"({base} + {offset})"

    source = re.sub(r"(?:FIELD|PEEK)\((\w+), ([\w., ]+)\)", r"READ(\1, ADDRESS(\2))", source)
    source = re.sub(r"ADDRESS\((\w+), (\w+), ([\w.]+)\)", address, source)
    source = re.sub(r"(?<=MAP\()\w+", lambda kind: kind[0].lower(), source)
    source = re.sub(r"MAP\((\w+), (\w+), ([\w ]+), ([\w ]+), (\d+)\)", MAP, source)
    source = re.sub(r"UPDATE\((\w+), (&\w+), ", r"\1.update(\2, (void *)", source)
    source = re.sub(r"(LOOKUP|DELETE)\((\w+), ", lambda use: f"{use[2]}.{use[1].lower()}(", source)
    return re.sub(HOOK, r"int \2", source)


class WithBcc:
    def __init__(self) -> None:
        source = _source()
        self.hooks = {function: hook for hook, function in re.findall(HOOK, source)}
        with tempfile.TemporaryDirectory() as folder:
            for header in (Path(folder, "include", name) for name in HEADERS):
                header.parent.mkdir(parents=True, exist_ok=True)
                header.touch()
            shutil.copy(f"{SOURCES}/with_bcc.h", f"{folder}/include/{HEADERS[0]}")
            os.environ["BCC_KERNEL_SOURCE"] = folder
            flags = ["-w", f"-DFOR_{os.uname().machine}"]
            self._bpf = BPF(text=_in_bccs_words(source, Btf(lib)), cflags=flags)
        self.programs: dict[str, int] = {}
        for function, hook in self.hooks.items():
            with suppress(Exception):  # bcc raises nothing narrower
                kind = PROGRAM_TYPES[hook.partition("/")[0]]
                self.programs[function] = self._bpf.load_func(function, kind).fd
        if not self.programs:
            raise NOT_PERMITTED

    def attach(self, function: str, hook: str) -> Callable[[], object] | None:
        kind, _, name = hook.partition("/")
        how, where = ("kprobe", "event") if kind == "kprobe" else ("raw_tracepoint", "tp")
        try:
            getattr(self._bpf, f"attach_{how}")(**{where: name}, fn_name=function)
        except Exception:
            return None
        return partial(getattr(self._bpf, f"detach_{how}"), **{where: name})

    def _map(self, table: str) -> int:
        return int(lib.bpf_table_fd(self._bpf.module, table.encode()))

    def keys(self, table: str, size: int) -> list[bytes]:
        found, descriptor, key = list[bytes](), self._map(table), ctypes.create_string_buffer(size)
        while not lib.bpf_get_next_key(descriptor, key if found else None, key):
            found.append(key.raw)
        return found

    def get(self, table: str, key: bytes, size: int) -> bytes:
        value = ctypes.create_string_buffer(size)
        lib.bpf_lookup_elem(self._map(table), key, value)
        return value.raw

    def put(self, table: str, key: bytes, value: bytes) -> bool:
        return not lib.bpf_update_elem(self._map(table), key, value, 0)

    def delete(self, table: str, key: bytes) -> None:
        lib.bpf_delete_elem(self._map(table), key)

    def info(self, function: str, size: int) -> bytes:
        info = ctypes.create_string_buffer(size)
        lib.bpf_obj_get_info(self.programs[function], info, ctypes.byref(ctypes.c_uint32(size)))
        return info.raw
