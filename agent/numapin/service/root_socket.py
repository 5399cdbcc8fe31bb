"""A Unix socket that only root can reach, with a thread for each caller."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

Answer = Callable[[socket.socket], None]
CALLER_SECONDS = 10


def _serve_one(connection: socket.socket, answer: Answer) -> None:
    """A caller that gets no answer does the work itself."""
    connection.settimeout(CALLER_SECONDS)
    with connection, suppress(OSError, ValueError):
        answer(connection)


def _accept(listener: socket.socket, answer: Answer) -> None:
    while True:
        with suppress(OSError):
            connection = listener.accept()[0]
            threading.Thread(target=_serve_one, args=(connection, answer), daemon=True).start()


def listen(path: str, answer: Answer) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(path)
    os.chmod(path, 0o600)
    listener.listen(128)
    threading.Thread(target=_accept, args=(listener, answer), daemon=True).start()
