"""The daemon's side of run_client.py. It does what `run` would, and says what that would say.

To a call that it does not take, it gives no answer, and the client does the work itself.
"""

import os
import socket
import struct
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

from numapin.cli import arguments, output
from numapin.cli.commands import parser_for
from numapin.cli.run_client import GREETING
from numapin.cli.running import announcement, default_name
from numapin.lifecycle import running
from numapin.model.errors import NumapinError
from numapin.model.results import Event
from numapin.service.state import DaemonState

MAX_CALL_BYTES = 1 << 20


class NotTaken(Exception):
    """Its flags are wrong, or they name files, which only the client can be sure to see."""


def _not_taken(*_: object) -> NoReturn:
    raise NotTaken


class RunServer:
    def __init__(self, state: DaemonState) -> None:
        self.state, self.parser = state, parser_for("run")
        self.parser.error = self.parser.print_help = _not_taken  # type: ignore[method-assign,assignment]

    def answer(self, connection: socket.socket) -> None:
        call = _Call(connection)
        with suppress(NotTaken):
            try:
                match call.receive():
                    case ["claim", child, program, *flags]:
                        self._claim(call, self.parser.parse_args(flags), program, int(child))
                    case ["finish", name, cgroup_id]:
                        with self.state.opened(False, tell=call.tell) as session:
                            running.finish(session, name, int(cgroup_id))
                    case _:
                        raise NotTaken
                call.send("exit", ["0"])
            except NumapinError as error:
                call.send("say", output.failure_lines(error))
                call.send("exit", [str(error.exit_status)])

    def _claim(self, call: "_Call", args: Namespace, program: str, child: int) -> None:
        if args.command or args.file or args.config or args.state_dir or args.allocation:
            raise NotTaken
        request = arguments.one_request(args, default_name(program, call.client))
        config = self.state.site.read_config()  # as `run` does, without waiting for a reload
        with self.state.opened(request.is_tied, config, call.tell) as session:
            call.check_still_wanted()
            placed, variables, in_place = running.start(session, request, call.client, child)
        call.send("say", announcement(placed, args.json))
        call.send("variable", variables)
        call.send("in-place" if in_place else "placed", [f"{placed.name} {placed.cgroup_id}"])


class _Call:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        self.client: int = struct.unpack("iII", credentials)[0]

    def receive(self) -> list[str]:
        if os.readlink(f"/proc/{self.client}/ns/pid") != os.readlink("/proc/self/ns/pid"):
            raise NotTaken  # its child's pid would mean another process here
        self.connection.sendall(GREETING)
        data = b""
        while not data.endswith(b"\0\0"):
            if not (chunk := self.connection.recv(1 << 16)) or len(data) > MAX_CALL_BYTES:
                raise NotTaken
            data += chunk
        return os.fsdecode(data[:-2]).split("\0")

    def check_still_wanted(self) -> None:
        """While the client waits, it has not reaped its child, whose pid is thus no other's."""
        self.connection.sendall(b"placing\n")

    def send(self, word: str, texts: Iterable[str]) -> None:
        lines = (f"{word} {output.harmless(text).rstrip()}\n" for text in texts)
        self.connection.sendall(os.fsencode("".join(lines)))

    def tell(self, event: Event) -> None:
        with suppress(OSError):  # a client that has gone must not cut a transition short
            self.send("say", output.lines_for(event))
