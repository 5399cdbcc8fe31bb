"""The probes, attached for one sampling window."""

import time
from collections.abc import Callable, Iterator

from numapin.probe import layout
from numapin.probe.loader import PERF_EVENT, TYPE_CHECKING, Loader

if TYPE_CHECKING:
    from typing import Any

    from numapin.probe.counters import Counter

OWNER_TABLES = ("cgroups", "processes", "sockets", "timed_cpus")
ONLY_KEY = bytes(4)


class Window:
    """verify/probes.py says what a job holds, and its Sample what `read` gives."""

    def __init__(self, loader: Loader, job: "dict[str, Any]") -> None:
        self._loader, self._job = loader, job
        self._detach: list[Callable[[], object]] = []
        self._counters: list[Counter] = []
        self._attached: list[str] = []
        self._missing: dict[str, str] = {}
        self._overfull = [table for table in OWNER_TABLES if not self._fill(table)]
        for function, hook in loader.hooks.items():
            if hook != PERF_EVENT:
                self._attach(function, hook)
        self._count()
        self._missed_before = self._missed()
        self._reset()

    def _fill(self, table: str) -> bool:
        return all(
            self._loader.put(table, layout.OWNER_KEY.pack(key), layout.OWNER.pack(owner))
            for key, owner in self._job[table]
        )

    def _attach(self, function: str, hooks: str) -> None:
        kind, _, names = hooks.partition("/")
        for name in names.split(","):
            is_loaded = function in self._loader.programs
            if not (is_loaded and (detach := self._loader.attach(function, f"{kind}/{name}"))):
                self._missing[function] = f"this kernel takes no probe on {name}"
                return
            self._detach.append(detach)
        self._attached.append(function)

    def _count(self) -> None:
        for function, event in self._job["events"].items():
            from numapin.probe.counters import Counter

            try:
                for cpu in self._job["counted_cpus"]:
                    self._counters.append(Counter(event, cpu, self._loader.programs[function]))
                self._attached.append(function)
            except (OSError, KeyError) as error:
                self._missing[function] = f"the CPU's counters cannot be sampled: {error}"

    def _missed(self) -> dict[str, int]:
        """The kernel skips a probe that would interrupt itself."""
        loader, info = self._loader, layout.PROGRAM_INFO
        return {name: info.unpack(loader.info(name, info.size))[2] for name in loader.programs}

    def _empty(self, table: str, size: int) -> None:
        for key in self._loader.keys(table, size):
            self._loader.delete(table, key)

    def _reset(self) -> None:
        self._empty("overflow", layout.OVERFLOW_KEY.size)
        self._empty("senders", layout.SENDER_KEY.size)
        self._loader.put(
            "noise", ONLY_KEY, bytes(len(self._job["possible_cpus"]) * layout.NOISE.size)
        )
        job, timed, self._began = self._job, dict(self._job["timed_cpus"]), time.monotonic_ns()
        states = (
            layout.CPU.pack(cpu, cpu in timed, job["page_bits"], 0, self._began, 0, 0)
            for cpu in job["possible_cpus"]
        )
        value = b"".join(state.ljust(layout.CPU_BYTES, b"\0") for state in states)
        self._loader.put("cpus", ONLY_KEY, value)

    def _overflow(self) -> Iterator[list[object]]:
        for key in self._loader.keys("overflow", layout.OVERFLOW_KEY.size):
            *what, kind, cpu = layout.OVERFLOW_KEY.unpack(key)
            total = layout.TOTAL.unpack(self._loader.get("overflow", key, layout.TOTAL.size))
            yield _row(kind, cpu, *what, *total)

    def _noise(self) -> Iterator[list[object]]:
        """With the interruption that the probes have not ended yet."""
        cpus, timed = self._job["possible_cpus"], dict(self._job["timed_cpus"])
        states = self._loader.get("noise", ONLY_KEY, len(cpus) * layout.NOISE.size)
        for cpu, state in zip(cpus, layout.NOISE.iter_unpack(states), strict=True):
            start, end, _, *main = state[:6]
            longest, _, *worst = state[6:11]
            histogram = list(state[11:])
            if end:
                histogram[min(((end - start) // 1000).bit_length(), len(histogram) - 1)] += 1
            longest, (kind, detail, name) = max((longest, worst), (end - start, main))
            if cpu in timed:
                yield [cpu, longest, layout.KINDS[kind], detail, _text(name), histogram]

    def _senders(self) -> Iterator[list[object]]:
        for key in self._loader.keys("senders", layout.SENDER_KEY.size):
            function, cpu, name = layout.SENDER_KEY.unpack(key)
            (count,) = layout.SENDER_COUNT.unpack(
                self._loader.get("senders", key, layout.SENDER_COUNT.size)
            )
            yield [cpu, _text(name), function, count]

    def read(self) -> dict[str, object]:
        loader, size = self._loader, layout.CPU_BYTES
        states = loader.get("cpus", ONLY_KEY, len(self._job["possible_cpus"]) * size)
        ended, rows, running, dropped = time.monotonic_ns(), list(self._overflow()), [], 0
        for start in range(0, len(states), size):
            cpu, is_timed, _, thread, since, interrupted, lost = layout.CPU.unpack_from(
                states, start
            )
            dropped += lost
            if is_timed:
                held = max(ended - since - interrupted, 0)
                running.append([cpu, thread - 1 if thread else None, held])
            entries = layout.ENTRY.iter_unpack(states[start + layout.CPU.size : start + size])
            for slot, entry in enumerate(entries):
                if entry[3]:
                    rows.append(_row(slot // layout.SLOTS_PER_KIND, cpu, *entry))
        noise, senders = list(self._noise()), list(self._senders())
        times = [counter.close() for counter in self._counters]
        watched = loader.keys("cgroups", layout.OWNER_KEY.size)
        return {
            "seconds": (ended - self._began) / 1e9,
            "rows": rows,
            "running": running,
            "noise": noise,
            "senders": senders,
            "dropped": dropped + len(self._overfull),
            "attached": self._attached,
            "missing": self._missing,
            "watched": [layout.OWNER_KEY.unpack(key)[0] for key in watched],
            "missed": {name: n - self._missed_before[name] for name, n in self._missed().items()},
            "counted": [sum(one[side] for one in times) for side in (0, 1)],
        }

    def close(self) -> None:
        for detach in self._detach:
            detach()
        for table in OWNER_TABLES:
            self._empty(table, layout.OWNER_KEY.size)


def _text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode(errors="replace")


def _row(kind: int, cpu: int, *entry: "Any") -> list[object]:
    id_, owner, detail, count, total, name = entry
    return [layout.KINDS[kind], owner, cpu, detail, id_, count, total, _text(name)]
