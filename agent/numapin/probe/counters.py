"""One of the CPU's counters on one CPU, running a probe at every so many events."""

import fcntl
import os
import struct

from numapin.host import syscalls

ATTRIBUTES = struct.Struct("IIQQQQ24x")  # the first version of struct perf_event_attr
WITH_TIMES, CLOSE_ON_EXEC, SET_PROGRAM = 3, 8, 0x40042408


class Counter:
    def __init__(self, event: list[int], cpu: int, program: int) -> None:
        kind, config, period = event
        attributes = ATTRIBUTES.pack(kind, ATTRIBUTES.size, config, period, 0, WITH_TIMES)
        self._file = syscalls.call("perf_event_open", attributes, -1, cpu, -1, CLOSE_ON_EXEC)
        if self._file < 0:
            raise OSError(f"CPU {cpu} has no such counter")
        fcntl.ioctl(self._file, SET_PROGRAM, program)

    def close(self) -> tuple[int, int]:
        """The nanoseconds for which it counted, and those for which it should have."""
        _, enabled, running = struct.unpack("QQQ", os.read(self._file, 24))
        os.close(self._file)
        return running, enabled
