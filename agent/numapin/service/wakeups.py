"""What wakes the daemon: inotify on cgroups and folders, the kernel's uevents, and links."""

import ctypes
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from numapin.model.errors import HostCannot

MODIFY, CLOSE_WRITE, MOVED, CREATE, DELETE = 0x2, 0x8, 0xC0, 0x100, 0x200
OVERFLOW, IGNORED = 0x4000, 0x8000
NETLINK_KOBJECT_UEVENT, RTMGRP_LINK = 15, 1
IFINDEX_AT = 20  # past the header of a message, and the family and type of its link
HARDWARE = tuple(f"\0SUBSYSTEM={name}\0".encode() for name in ("cpu", "memory", "node", "pci"))


class Inotify:
    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._file: int = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._file < 0:
            cause = os.strerror(ctypes.get_errno())
            raise HostCannot(f"inotify: {cause}", "raise fs.inotify.max_user_instances")
        self._paths: dict[int, str] = {}
        self._watches: dict[str, int] = {}

    def fileno(self) -> int:
        return self._file

    def watch(self, path: str, mask: int) -> None:
        """A path that is missing, or over the limit of watches, is left to the slow timer."""
        number = self._libc.inotify_add_watch(self._file, os.fsencode(path), mask)
        if number >= 0 and self._watches.get(path) != number:
            self.forget(path)
            self._paths[number], self._watches[path] = path, number

    def forget(self, path: str) -> None:
        if (number := self._watches.pop(path, None)) is not None:
            self._paths.pop(number, None)
            self._libc.inotify_rm_watch(self._file, number)

    def forget_missing(self) -> None:
        """The kernel does not end the watch on a removed cgroup."""
        for path in [path for path in self._watches if not os.path.exists(path)]:
            self.forget(path)

    def read(self) -> Iterator[tuple[str | None, str]]:
        """The watched path, and the name inside it. A path of None: events were lost."""
        with suppress(BlockingIOError):
            while data := os.read(self._file, 1 << 16):
                at = 0
                while at < len(data):
                    number, mask, _, length = struct.unpack_from("iIII", data, at)
                    name = os.fsdecode(data[at + 16 : at + 16 + length].rstrip(b"\0"))
                    at += 16 + length
                    if mask & OVERFLOW or number in self._paths:
                        yield self._paths.get(number), name
                    if mask & IGNORED and number in self._paths:
                        self.forget(self._paths[number])


def _waiting(connection: socket.socket) -> Iterator[bytes | None]:
    """Each message that waits there, or None where the buffer overran and some were lost."""
    while True:
        try:
            yield connection.recv(1 << 16)
        except BlockingIOError:
            return
        except OSError:
            yield None


class Uevents:
    def __init__(self) -> None:
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        self._socket = socket.socket(socket.AF_NETLINK, kind, NETLINK_KOBJECT_UEVENT)
        self._socket.bind((0, 1))

    def fileno(self) -> int:
        return self._socket.fileno()

    def hardware_changed(self) -> bool:
        messages = list(_waiting(self._socket))
        return any(one is None or subsystem in one for one in messages for subsystem in HARDWARE)


def _is_of_a_device(message: bytes) -> bool:
    (index,) = struct.unpack_from("i", message, IFINDEX_AT)
    try:
        return os.path.exists(f"/sys/class/net/{socket.if_indextoname(index)}/device")
    except OSError:  # it has gone
        return False


class LinkEvents:
    """No uevent tells of a link that comes up, and only then do most drivers ask for interrupts."""

    def __init__(self) -> None:
        kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
        self._socket = socket.socket(socket.AF_NETLINK, kind, socket.NETLINK_ROUTE)
        self._socket.bind((0, RTMGRP_LINK))

    def fileno(self) -> int:
        return self._socket.fileno()

    def device_changed(self) -> bool:
        """Virtual links come and go with each container, and are left to the timer."""
        messages = list(_waiting(self._socket))
        return any(one is None or _is_of_a_device(one) for one in messages)
