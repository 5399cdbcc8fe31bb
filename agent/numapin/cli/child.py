"""The command of `run`: a child that waits at a gate until it is placed, and then becomes it."""

import os
import sys

from numapin import TYPE_CHECKING

if TYPE_CHECKING:
    import signal
    from collections.abc import Iterable
else:
    import _signal as signal  # the same without enums, whose import is a tenth of a start

FAULTS = {
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGFPE,
    signal.SIGILL,
    signal.SIGTRAP,
    signal.SIGSYS,
}
STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
WAITED = signal.valid_signals() - FAULTS - {signal.SIGKILL, signal.SIGSTOP}
FROM_KERNEL = 0x80  # SI_KERNEL


def why_not_runnable(program: str) -> tuple[int, str] | None:
    """The exit status and the words of a shell. shutil.which would cost a tenth of a start."""
    folders = [""] if "/" in program else os.get_exec_path()
    paths = (os.path.join(folder, program) for folder in folders)
    if any(os.access(path, os.X_OK) and not os.path.isdir(path) for path in paths):
        return None
    if "/" in program and os.path.exists(program):
        return 126, "not executable"
    return 127, "command not found"


def _first_environment() -> list[bytes]:
    """As our caller gave it: Python adds a locale of its own to os.environ."""
    with open("/proc/self/environ", "rb") as file:
        return file.read().split(b"\0")


def _wait_at(gate: int, command: list[str]) -> int:
    with open(gate, "rb") as pipe:
        granted = pipe.read()
    return become(command, granted) if granted else 1  # it was refused, or numapin was killed


def become(command: list[str], granted: bytes, cpus: "Iterable[int]" = ()) -> int:
    """Returns only if it does not."""
    entries = (entry.partition(b"=") for entry in (*_first_environment(), *granted.split(b"\0")))
    variables = {key: value for key, equals, value in entries if key and equals}
    try:
        # The cpuset is the grant, and a mask inherited from our caller would narrow it.
        os.sched_setaffinity(0, cpus or range(8192))
        if policy := variables.get(b"NUMAPIN_MEMORY_POLICY"):
            from numapin.host import memory_policy

            memory_policy.set_own(policy.decode())
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execvpe(command[0], command, variables)
    except OSError as error:
        print(f"numapin: {command[0]!r}: {error.strerror}", file=sys.stderr, flush=True)
        return 127 if isinstance(error, FileNotFoundError) else 126


class Child:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        gate, self._opener = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                os.close(self._opener)
                status = _wait_at(gate, command)
            finally:
                os._exit(status)
        os.close(gate)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def dismiss(self) -> None:
        os.close(self._opener)
        os.waitpid(self.pid, 0)

    def take_its_place(self, variables: list[str]) -> int:
        """This process becomes the command, so that systemd's signals and notices are its own."""
        self.dismiss()
        sys.stderr.flush()
        return become(self._command, os.fsencode("\0".join(variables)))

    def run(self, variables: list[str]) -> int:
        """Opens the gate, and relays signals until it ends. Returns its wait status."""
        signal.pthread_sigmask(signal.SIG_BLOCK, WAITED)
        try:
            with open(self._opener, "wb") as pipe:
                pipe.write(os.fsencode("\0".join(variables)))
        except BrokenPipeError:
            pass  # it was killed at the gate
        while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._relay(signal.sigwaitinfo(WAITED))
        return ended[1]

    def _relay(self, info: signal.struct_siginfo) -> None:
        # The terminal signals the whole process group, so the child has those already,
        # except for a hangup, which goes to the session's leader alone.
        hangup = info.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
        sent = info.si_code != FROM_KERNEL and info.si_pid != self.pid
        if info.si_signo != signal.SIGCHLD and (sent or hangup):
            os.kill(self.pid, info.si_signo)
        if info.si_signo in STOPS:
            os.kill(os.getpid(), signal.SIGSTOP)


def exit_as(status: int) -> int:
    """Ends this process as the command ended, without the time that Python takes to tidy up."""
    sys.stderr.flush()
    if not os.WIFSIGNALED(status):
        os._exit(os.WEXITSTATUS(status))
    import resource

    number = os.WTERMSIG(status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    return 128 + number
