"""Has the daemon place the command of `run`, which saves importing and scanning all over again.

The daemon greets, and the client sends one call: its words, joined by NULs and ended by two. The
daemon answers in lines, each a word and a text. run_server.py is the other side.
"""

import _socket  # socket would cost a tenth of a start
import os
import sys

from numapin.cli.child import Child, exit_as, why_not_runnable

SOCKET, GREETING = "/run/numapin/run.sock", b"2\n"
SILENT_SECONDS = 10  # then `run` does it itself, and names whoever holds it up


def _call(words: list[str]) -> dict[str, list[str]] | None:
    """The texts of the answer, by their word. None unless the daemon saw it through."""
    answer: dict[str, list[str]] = {}
    connection, pending = _socket.socket(_socket.AF_UNIX), b""
    try:
        connection.settimeout(SILENT_SECONDS)
        connection.connect(SOCKET)
        if connection.recv(len(GREETING)) != GREETING:
            return None
        connection.sendall(os.fsencode("\0".join(words)) + b"\0\0")
        while "exit" not in answer and (chunk := connection.recv(1 << 16)):
            *lines, pending = (pending + chunk).split(b"\n")
            for word, _, text in (os.fsdecode(line).partition(" ") for line in lines):
                if word == "say":
                    print(text, file=sys.stderr)
                answer.setdefault(word, []).append(text)
    except OSError:
        return None
    finally:
        connection.close()
    return answer if "exit" in answer else None


def run_through_daemon(words: list[str]) -> int | None:
    """The exit status, or None if nothing has been run and `run` must do it itself."""
    if "--" not in words[:-1] or not os.access(SOCKET, os.W_OK):
        return None
    flags, command = words[: words.index("--")], words[words.index("--") + 1 :]
    if "" in flags or why_not_runnable(command[0]):
        return None
    child = Child(command)
    try:
        answer = _call(["claim", str(child.pid), command[0], *flags])
    except KeyboardInterrupt:
        return 130
    if not answer or answer["exit"] != ["0"]:
        child.dismiss()
        return int(answer["exit"][0]) if answer else None
    if "in-place" in answer:
        return child.take_its_place(answer["variable"])
    status = child.run(answer["variable"])
    name, cgroup_id = answer["placed"][0].split()
    if not _call(["finish", name, cgroup_id]):
        from numapin.cli.running import finish_without_daemon

        finish_without_daemon(name, int(cgroup_id))
    return exit_as(status)
