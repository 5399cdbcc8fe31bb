"""What processes of this host have open: their sockets, and their files' pages in the cache."""

import ctypes
import mmap
import os
import random
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from numapin.host import syscalls
from numapin.host.procfs import PAGE_BYTES
from numapin.host.tree import LIVE

# Only a file of these is opened. On others that can wait for a server, or reach a device.
LOCAL = "ext2 ext3 ext4 xfs btrfs f2fs tmpfs ramfs overlay squashfs erofs vfat exfat".split()
OUT_OF_SIGHT = ("nfs", "fuse", "cifs", "smb", "ceph", "9p", "virtiofs", "lustre", "gpfs", "zfs")
WINDOW_BYTES, MOST_WINDOWS, PAGES_PER_WINDOW = 64 << 20, 64, 32
NODE_OF_ADDRESS = 3  # MPOL_F_NODE | MPOL_F_ADDR


class OpenFile(NamedTuple):
    path: str  # under /proc
    inode: int
    size: int


def _descriptors(pid: int) -> Iterator[tuple[str, str]]:
    for path in (f"proc/{pid}/fd/{number}" for number in LIVE.names(f"proc/{pid}/fd")):
        if target := LIVE.target(path):
            yield path, target


def sockets(pids: Iterable[int]) -> dict[int, str]:
    """By inode: the protocol, such as TCP or XDP."""
    return {
        int(target[8:-1]): (LIVE.attribute(path, "system.sockprotoname") or "").rstrip("\0")
        for pid in pids
        for path, target in _descriptors(pid)
        if target.startswith("socket:[")
    }


def _file_systems(pid: int) -> dict[str, str]:
    mounts = LIVE.read(f"proc/{pid}/mountinfo") or ""
    return dict(re.findall(r"(?m)^(\d+) .* - (\S+)", mounts))


def readable_files(pid: int) -> tuple[list[OpenFile], set[str]]:
    """Those whose pages can be looked at, and the file systems of any that cannot."""
    files, unseen, kinds = [], set(), None
    for path, target in _descriptors(pid):
        if not target.startswith("/"):
            continue
        info = LIVE.read(path.replace("/fd/", "/fdinfo/")) or ""
        found = re.search(r"flags:\s*(\d+)\nmnt_id:\s*(\d+)", info)
        if not found or int(found[1], 8) & (os.O_WRONLY | os.O_PATH | os.O_DIRECT):
            continue
        kinds = kinds or _file_systems(pid) | _file_systems(os.getpid())
        kind = "tmpfs" if target.startswith("/memfd:") else kinds.get(found[2], "")
        if kind.startswith(OUT_OF_SIGHT):
            unseen.add(kind)
        elif "LEASE" in info:  # opening it would take the lease from its holder
            unseen.add("a lease")
        elif kind in LOCAL:
            with suppress(OSError):
                own = os.stat(f"/{path}")
                if stat.S_ISREG(own.st_mode) and own.st_size:
                    files.append(OpenFile(path, own.st_ino, own.st_size))
    return files, unseen


def _sample_window(file: int, offset: int, length: int) -> Counter[int]:
    with mmap.mmap(file, length, access=mmap.ACCESS_COPY, offset=offset) as window:
        window.madvise(mmap.MADV_RANDOM)  # so that nothing is read ahead
        start = ctypes.addressof(ctypes.c_char.from_buffer(window))
        states = ctypes.create_string_buffer(-(-length // PAGE_BYTES))
        if syscalls.LIBC.mincore(ctypes.c_void_p(start), ctypes.c_size_t(length), states):
            raise OSError("mincore failed")
        cached = [page for page, state in enumerate(states.raw) if state & 1]
        # One from each of so many equal parts, so that no long run of pages is passed over.
        count, node, found = min(len(cached), PAGES_PER_WINDOW), ctypes.c_int(), Counter[int]()
        for part in range(count):
            pages = cached[part * len(cached) // count : (part + 1) * len(cached) // count]
            address = start + random.choice(pages) * PAGE_BYTES
            if not syscalls.call(
                "get_mempolicy", ctypes.byref(node), 0, 0, address, NODE_OF_ADDRESS
            ):
                found[node.value] += len(pages) * PAGE_BYTES
        return found


def cached_bytes(file: OpenFile) -> dict[int, int] | None:
    """By node, from a sample of its pages. Nothing is read from a disk. It takes root."""
    offsets, found = range(0, file.size, WINDOW_BYTES), Counter[int]()
    chosen = random.sample(offsets, min(len(offsets), MOST_WINDOWS))
    try:
        descriptor = os.open(f"/{file.path}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOATIME)
    except OSError as error:
        return {} if isinstance(error, FileNotFoundError) else None
    try:
        own = os.fstat(descriptor)
        for offset in (one for one in chosen if own.st_ino == file.inode and one < own.st_size):
            found += _sample_window(descriptor, offset, min(WINDOW_BYTES, own.st_size - offset))
    except (OSError, ValueError):
        return None
    finally:
        os.close(descriptor)
    return {node: size * len(offsets) // len(chosen) for node, size in found.items()}
