"""Answers the container hooks' relay, which saves each container two starts of numapin.

A call is the working folder, two arguments and the hook's input, joined by NULs. A reply is one
digit, the exit status, and then what to print. Only root can reach the socket.
"""

import os
import socket
import threading
from contextlib import suppress

from numapin.inputs.documents import MAX_BYTES, decode
from numapin.lifecycle.containers import answer_hook
from numapin.model.errors import NumapinError
from numapin.service.state import DaemonState


class HookServer:
    def __init__(self, state: DaemonState) -> None:
        self.state, path = state, f"{state.site.folders.run_dir}/hook.sock"
        with suppress(FileNotFoundError):
            os.unlink(path)
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(path)
        os.chmod(path, 0o600)
        self.listener.listen(128)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            with suppress(OSError):
                connection = self.listener.accept()[0]
                threading.Thread(target=self._answer, args=(connection,), daemon=True).start()

    def _answer(self, connection: socket.socket) -> None:
        """With no reply, the relay runs the hook itself."""
        connection.settimeout(10)
        with connection, suppress(OSError, ValueError), connection.makefile("rb") as stream:
            folder, caller, subject, data = stream.read(2 * MAX_BYTES).split(b"\0", 3)
            words = (caller.decode(), subject.decode())
            try:
                text = decode(data, "container")
                reply = "0" + answer_hook(self.state.opened, words, os.fsdecode(folder), text)
            except NumapinError as error:
                reply = f"{error.exit_status}numapin: {error.sentence}"
            connection.sendall(reply.encode() + b"\n\0")
