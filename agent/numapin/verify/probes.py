"""Drives the probe process, so that LLVM never lives in this one."""

import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from numapin.host import abilities
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot

HERE = os.path.dirname(os.path.abspath(__file__))
SOURCES = os.path.join(os.path.dirname(HERE), "bpf")
REPLY_SECONDS = 600

# perf's type, config and sampling period for node-loads and node-load-misses.
Events = Mapping[str, tuple[int, int, int]]
NODE_EVENTS: Events = {
    "on_node_load": (3, 6, 10_007),
    "on_node_load_miss": (3, 6 | 1 << 16, 10_007),
}


class Row(NamedTuple):
    """One total. What `detail`, `id` and `sum` mean depends on the kind: see bpf/."""

    kind: str
    owner: int
    cpu: int
    detail: int
    id: int
    events: int
    sum: int
    name: str


class Sample(NamedTuple):
    seconds: float
    rows: Sequence[Row]
    # For each exclusive CPU: the thread on it at the end, if a switch showed it, and for how long.
    running: Sequence[tuple[int, int | None, int]]
    dropped: int
    missing: Mapping[str, str]  # why a check's hook could not be attached
    watched: Sequence[int] = ()  # cgroup ids, with those that were made during the window

    def of(self, kind: str, owner: int | None = None) -> list[Row]:
        return [row for row in self.rows if row.kind == kind and owner in (None, row.owner)]


def find_python() -> str:
    """PyPI's bcc is another project, so look for the distribution's by one of its modules."""
    test = (
        "import importlib.util as u, os; "
        "os.stat(os.path.dirname(u.find_spec('bcc').origin) + '/libbcc.py')"
    )
    for python in dict.fromkeys(("/usr/bin/python3", sys.executable)):
        with suppress(OSError):
            if subprocess.run([python, "-I", "-c", test], capture_output=True).returncode == 0:
                return python
    raise HostCannot(
        "bcc is not installed",
        "install python3-bpfcc (Debian) or python3-bcc (Fedora), and the kernel's headers",
    )


def has_counters() -> bool:
    """A core PMU, which most virtual machines lack."""
    return any(n.startswith(("cpu", "armv")) for n in LIVE.names("sys/bus/event_source/devices"))


class Probes:
    """Compiles on first use, and then serves any number of windows."""

    def __init__(self, events: Events | None = None) -> None:
        self.events = (NODE_EVENTS if has_counters() else {}) if events is None else events
        self._process: subprocess.Popen[str] | None = None

    def load(self) -> None:
        if self._process:
            return
        if os.geteuid() != 0:
            raise abilities.needs_root("eBPF")
        command = [find_python(), "-I", f"{HERE}/probe_main.py", SOURCES]
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the process
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            start_new_session=True,
        )
        self._exchange(None)

    @property
    def loaded(self) -> bool:
        return self._process is not None

    def _exchange(self, message: object) -> dict[str, Any]:
        process = self._process
        assert process and process.stdin and process.stdout
        line = ""
        with suppress(BrokenPipeError):
            if message is not None:
                print(json.dumps(message), file=process.stdin, flush=True)
            if select.select([process.stdout], [], [], REPLY_SECONDS)[0]:
                line = process.stdout.readline()
        reply: dict[str, Any] = (
            json.loads(line) if line.endswith("\n") else {"error": self._last_words()}
        )
        if "error" in reply:
            self.close()
            raise HostCannot(*reply["error"])
        return reply

    def _last_words(self) -> tuple[str, str]:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        if any("not permitted" in line for line in lines):
            return (
                "the kernel does not permit eBPF here",
                "allow CAP_BPF and CAP_PERFMON, and check for lockdown",
            )
        cause = next((line for line in lines if "error:" in line), lines[-1] if lines else "")
        return (
            f"the probe process died{f': {cause}' if cause else ''}",
            "numapin doctor may tell more",
        )

    def start(self, cgroups: Mapping[int, int], cpus: Mapping[int, int]) -> None:
        """Both map to a workload's number, from 1."""
        self.load()
        self._exchange(
            {"cgroups": list(cgroups.items()), "cpus": list(cpus.items()), "events": self.events}
        )

    def stop(self) -> Sample:
        reply = self._exchange("stop")
        if not self.events:
            reply["missing"]["counters"] = "this CPU shows no counters"
        return Sample(**reply | {"rows": [Row(*row) for row in reply["rows"]]})

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError):
                try:
                    process.communicate(timeout=10)  # so that bcc removes its kprobes
                except subprocess.TimeoutExpired:
                    process.kill()
                    process.wait()
            self._log.close()
