"""What the probe process needs of libbpf or bcc."""

import os
from collections.abc import Callable

TYPE_CHECKING = False  # typing would be a sixth of this process's start
if TYPE_CHECKING:
    from typing import Protocol
else:
    Protocol = object

SOURCES = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "bpf")
OBJECT = f"{SOURCES}/probes.bpf"
PERF_EVENT = "perf_event"
MARSHAL_VERSION = 4


class Lack(Exception):
    """The cause, and the remedy."""


NOT_PERMITTED = Lack(
    "the kernel does not permit eBPF here", "allow CAP_BPF and CAP_PERFMON, and check for lockdown"
)


class Loader(Protocol):
    hooks: dict[str, str]  # by function, as its HOOK() has it
    programs: dict[str, int]  # the descriptors of those that the kernel took

    def attach(self, function: str, hook: str) -> Callable[[], object] | None:
        """Returns what detaches it, or None if the kernel has no such hook."""

    def keys(self, table: str, size: int) -> list[bytes]: ...
    def get(self, table: str, key: bytes, size: int) -> bytes: ...
    def put(self, table: str, key: bytes, value: bytes) -> bool: ...
    def delete(self, table: str, key: bytes) -> None: ...

    def info(self, function: str, size: int) -> bytes:
        """The start of its struct bpf_prog_info."""
