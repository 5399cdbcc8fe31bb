"""run: a child waits at a gate until it is placed, and only then becomes the command."""

import json
import os
import re
import shutil
import signal
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import suppress
from typing import NoReturn

from numapin.cli import arguments, output
from numapin.enforce.environment import as_it_runs, environment
from numapin.host import abilities
from numapin.lifecycle.claiming import claim
from numapin.lifecycle.session import open_session
from numapin.lifecycle.site import Site
from numapin.lifecycle.transition import settle
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.errors import BadInput, NumapinError
from numapin.reports import placements_json
from numapin.workloads import process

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


def run_options(parser: ArgumentParser) -> None:
    arguments.add_request(parser)
    arguments.add_allocation(parser)
    parser.add_argument("command", nargs=REMAINDER, metavar="-- COMMAND", help="and its arguments")


def _become(gate: int, command: list[str]) -> NoReturn:
    status = 1
    try:
        with open(gate, "rb") as pipe:
            message = pipe.read()
        if message:  # none: it was refused, or numapin was killed
            # The cpuset is the grant, and a mask inherited from our caller would narrow it.
            os.sched_setaffinity(0, range(8192))
            for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(ignored_by_python, signal.SIG_DFL)
            os.execvpe(command[0], command, _first_environment() | json.loads(message))
    except OSError as error:
        output.remark(f"{command[0]}: {error.strerror}")
        status = 127 if isinstance(error, FileNotFoundError) else 126
    finally:
        os._exit(status)


def _first_environment() -> dict[str, str]:
    """As our caller gave it: Python adds a locale of its own to os.environ."""
    with open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
    return {key: value for key, equals, value in entries if key and equals}


def _relay_signals(child: int) -> int:
    """Until the child ends. Returns its wait status."""
    while True:
        ended, status = os.waitpid(child, os.WNOHANG)
        if ended:
            return status
        info = signal.sigwaitinfo(WAITED)
        # The terminal signals the whole process group, so the child has those already,
        # except for a hangup, which goes to the session's leader alone.
        hangup = info.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()
        sent = info.si_code != FROM_KERNEL and info.si_pid != child
        if info.si_signo != signal.SIGCHLD and (sent or hangup):
            os.kill(child, info.si_signo)
        if info.si_signo in STOPS:
            os.kill(os.getpid(), signal.SIGSTOP)


def _finish(site: Site, config: Config, placed: Claim) -> None:
    try:
        with open_session(site, config, output.tell) as turn:
            now = turn.ledger.get(placed.name)
            if now and now.cgroup_id == placed.cgroup_id and not settle(turn, [now]):
                output.remark(f"{placed.name} stays placed while its other processes run")
    except NumapinError as error:
        output.remark(f"{placed.name} is not released yet: {error.message}")


def _exit_as(status: int) -> int:
    if not os.WIFSIGNALED(status):
        return os.WEXITSTATUS(status)
    import resource

    number = os.WTERMSIG(status)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(OSError):  # SIGKILL has no handler to reset
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    os.kill(os.getpid(), number)
    return 128 + number


def run(args: Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise BadInput("no command to run", "put it last: numapin run --cpus 2 -- ./workload")
    stem = re.sub(r"[^A-Za-z0-9]+", "-", os.path.basename(command[0])).strip("-")[:64] or "run"
    request = arguments.one_request(args, f"{stem}-{os.getpid()}")._replace(unit=None)
    site = arguments.site(args)
    config, answer = site.read_config(), arguments.allocation(args)
    abilities.require_enforcement(site.host)
    if not shutil.which(command[0]):
        there = os.path.exists(command[0]) and "/" in command[0]
        output.remark(f"{command[0]}: {'not executable' if there else 'command not found'}")
        return 126 if there else 127

    gate, opener = os.pipe()
    if (child := os.fork()) == 0:
        os.close(opener)
        _become(gate, command)
    os.close(gate)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with suppress(BrokenPipeError), open(opener, "wb") as pipe:
        with open_session(site, config, output.tell) as turn:
            if answer:
                from numapin.lifecycle.exports import inside_allocation

                request = inside_allocation(turn, request, answer)
            placed = claim(turn, request, process.of_child(child)).claim
            placed = placed._replace(placement=as_it_runs(turn, placed))
            variables = environment(placed.placement, turn.machine)
        site.host.disconnect()
        if args.json:
            print(json.dumps(placements_json.claim(placed)), file=sys.stderr)
        else:
            output.warn_of(placed)
        signal.pthread_sigmask(signal.SIG_BLOCK, WAITED)
        pipe.write(json.dumps(variables).encode())
    status = _relay_signals(child)
    _finish(site, config, placed)
    return _exit_as(status)
