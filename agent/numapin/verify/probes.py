"""Drives the probe process, so that a compiler or a crash never lives in this one."""

import ctypes
import marshal
import os
import select
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from numapin.host import abilities
from numapin.host.procfs import PAGE_BYTES
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot
from numapin.model.idset import EMPTY, IdSet
from numapin.model.request import NOTHING
from numapin.probe.loader import MARSHAL_VERSION, NOT_PERMITTED, OBJECT, SOURCES
from numapin.verify import counters

LoaderName = Literal["libbpf", "bcc"]
LOADERS: tuple[LoaderName, ...] = ("libbpf", "bcc")
BTF = "/sys/kernel/btf/vmlinux"
REPLY_SECONDS = 600
START = (
    "import sys; loader, *path = sys.argv[1:]; sys.path[:0] = path\n"
    "from numapin.probe.main import main; main(loader)"
)
HOST_PID_NAMESPACE = "pid:[4026531836]"

# The probes of bpf/ that each check needs, beside those that tell whose a task is.
OWNERS = ("on_new_cgroup", "on_fork")
TIMERS = ("on_switch", "on_irq_entry", "on_irq_exit", "on_softirq_entry", "on_softirq_exit")
IS_X86 = os.uname().machine == "x86_64"
NEEDS = {
    "allocations": ("on_page_alloc",),
    "migrations": ("on_migrate_pages",),
    "access": ("on_file_read", "on_file_fault"),
    "counters": ("on_node_load", "on_node_load_miss"),
    "intruders": TIMERS,
    "noise": (*TIMERS, "on_vector_entry", "on_vector_exit", "on_nmi") if IS_X86 else TIMERS,
    "senders": ("on_call_queued",),
    "tick": ("on_tick_stop",),
    "traffic": (
        *("on_receive", "on_transmit", "on_stream_read", "on_datagram_read"),
        *("on_softirq_entry", "on_softirq_exit"),
    ),
}


class Job(NamedTuple):
    """The three tables lead to a workload's number, from 1."""

    cgroups: Mapping[int, int]  # by id
    processes: Mapping[int, int] = NOTHING
    sockets: Mapping[int, int] = NOTHING  # by inode
    timed_cpus: IdSet = EMPTY
    counted_cpus: IdSet = EMPTY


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


class Interruptions(NamedTuple):
    """Of one CPU. The kind, the detail and the name are those of the longest one's main cause."""

    cpu: int
    longest: int  # in nanoseconds
    kind: str
    detail: int
    name: str
    histogram: Sequence[int]  # number n counts those below 2**n microseconds


class Sender(NamedTuple):
    """A task that has had a CPU call a function of the kernel's."""

    cpu: int
    name: str
    function: int
    calls: int


class Sample(NamedTuple):
    seconds: float
    rows: Sequence[Row]
    # For each timed CPU: the thread on it at the end, if a switch showed it, and for how long.
    running: Sequence[tuple[int, int | None, int]] = ()
    dropped: int = 0  # events for which a table had no room
    missing: Mapping[str, str] = NOTHING  # by probe: why it is not attached
    watched: Sequence[int] = ()  # cgroup ids, with those that were made during the window
    missed: Mapping[str, int] = NOTHING  # by probe: the runs that the kernel skipped
    counted: Sequence[int] = (0, 0)  # the time for which the counters ran, and should have
    noise: Sequence[Interruptions] = ()
    senders: Sequence[Sender] = ()

    def of(self, kind: str, owner: int | None = None) -> list[Row]:
        return [row for row in self.rows if row.kind == kind and owner in (None, row.owner)]

    def lacks(self, check: str) -> str | None:
        return next((self.missing[p] for p in (*NEEDS[check], *OWNERS) if p in self.missing), None)

    def skipped(self, check: str) -> int:
        return sum(self.missed.get(probe, 0) for probe in NEEDS[check])


def bcc_python() -> str:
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
        "bcc is not installed", "install python3-bpfcc (Debian) or python3-bcc (Fedora)"
    )


def libbpf_lack() -> HostCannot | None:
    if not os.path.exists(OBJECT):
        return HostCannot("numapin was built without its probes", "install clang, and build again")
    try:
        ctypes.CDLL("libbpf.so.1")
    except OSError:
        return HostCannot("libbpf 1.x is not installed", "install libbpf1 or libbpf")
    return None


def choose_loader(asked: LoaderName | None) -> tuple[LoaderName, list[str]]:
    """With the command that starts it."""
    lack = None if asked == "bcc" else libbpf_lack()
    if asked != "bcc" and not lack:
        return "libbpf", [sys.executable, "-IS", "-c", START, "libbpf", *filter(None, sys.path)]
    if lack and asked:
        raise lack
    try:
        packages = os.path.dirname(os.path.dirname(SOURCES))
        return "bcc", [bcc_python(), "-I", "-c", START, "bcc", packages]
    except HostCannot as no_bcc:
        if lack:
            both = f"{lack.message}, and {no_bcc.message}", f"{lack.hint}; or {no_bcc.hint}"
            raise HostCannot(*both) from None
        raise


def host_lack() -> HostCannot | None:
    if not os.path.exists(BTF):
        return HostCannot("this kernel has no BTF", "use one built with CONFIG_DEBUG_INFO_BTF")
    if LIVE.target("proc/self/ns/pid") not in (None, HOST_PID_NAMESPACE):
        return HostCannot("the probes see other pids than numapin does", "run it on the host")
    return None


class Probes:
    """Loads on first use, and then serves any number of windows."""

    def __init__(self, asked: LoaderName | None = None) -> None:
        self._asked, self.counters = asked, counters.of_this_cpu(LIVE)
        self.loader: LoaderName | None = None
        self._process: subprocess.Popen[bytes] | None = None

    def load(self, compiling: Callable[[], None] = lambda: None) -> None:
        if self._process:
            return
        if os.geteuid() != 0:
            raise abilities.needs_root("eBPF")
        if lack := host_lack():
            raise lack
        self.loader, command = choose_loader(self._asked)
        if self.loader == "bcc":
            compiling()
        self._log = open(os.memfd_create("log"), "w+b")  # noqa: SIM115 - for the process's life
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        self._exchange(None)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def _exchange(self, message: Any) -> dict[str, Any]:
        process, reply = self._process, None
        assert process and process.stdin and process.stdout
        with suppress(BrokenPipeError, EOFError):
            if message is not None:
                process.stdin.write(marshal.dumps(message, MARSHAL_VERSION))
                process.stdin.flush()
            if select.select([process.stdout], [], [], REPLY_SECONDS)[0]:
                reply = marshal.load(process.stdout)
        if reply is None or "error" in reply:
            cause = reply["error"] if reply else self._last_words()
            self.close()
            raise HostCannot(*cause)
        return dict(reply)

    def _last_words(self) -> tuple[str, str]:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        if any("not permitted" in line for line in lines):
            return NOT_PERMITTED.args
        cause = next((line for line in lines if "error:" in line), lines[-1] if lines else "")
        return (
            f"the probe process died{f': {cause}' if cause else ''}",
            "numapin doctor may tell more",
        )

    def start(self, job: Job) -> None:
        self.load()
        possible = IdSet.parse(LIVE.read("sys/devices/system/cpu/possible") or "0")
        self._exchange(
            {
                "cgroups": list(job.cgroups.items()),
                "processes": list(job.processes.items()),
                "sockets": list(job.sockets.items()),
                "timed_cpus": [(cpu, 1) for cpu in job.timed_cpus],
                "counted_cpus": list(job.counted_cpus),
                "possible_cpus": list(possible),
                "page_bits": PAGE_BYTES.bit_length() - 1,
                "events": dict(self.counters.events) if self.counters else {},
            }
        )

    def stop(self) -> Sample:
        reply = self._exchange("stop")
        attached = reply.pop("attached")
        # A probe that was not built for this architecture is not even known to its loader.
        unknown = (p for probes in NEEDS.values() for p in probes if p not in attached)
        missing = dict.fromkeys(unknown, "this host has no probe for it") | reply["missing"]
        for key, record in (("rows", Row), ("noise", Interruptions), ("senders", Sender)):
            reply[key] = [record(*fields) for fields in reply[key]]
        return Sample(**reply | {"missing": missing})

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
