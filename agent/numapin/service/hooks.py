"""Answers the container hooks' relay, which saves each container two starts of numapin.

A call is the working folder, two arguments and the hook's input, joined by NULs. A reply is one
digit, the exit status, and then what to print.
"""

import os
import socket

from numapin.inputs.documents import MAX_BYTES, decode
from numapin.lifecycle.containers import answer_hook
from numapin.model.errors import NumapinError
from numapin.service.state import DaemonState


def answer_relay(state: DaemonState, connection: socket.socket) -> None:
    with connection.makefile("rb") as stream:
        folder, caller, subject, data = stream.read(2 * MAX_BYTES).split(b"\0", 3)
    words = (caller.decode(), subject.decode())
    try:
        text = decode(data, "container")
        reply = "0" + answer_hook(state.opened, words, os.fsdecode(folder), text)
    except NumapinError as error:
        reply = f"{error.exit_status}numapin: {error.sentence}"
    connection.sendall(reply.encode() + b"\n\0")
