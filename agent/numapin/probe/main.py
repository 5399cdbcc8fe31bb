"""Loads the probes and says so. Then one message starts a window, and the next one ends it.

Messages are in marshal's format: json would take longer to import than all the rest.
"""

import marshal
import os
import sys

from numapin.probe.loader import MARSHAL_VERSION, OBJECT, Lack, Loader
from numapin.probe.window import Window


def _load(name: str) -> Loader:
    if name == "bcc":
        from numapin.probe.with_bcc import WithBcc

        return WithBcc()
    from numapin.probe.with_libbpf import WithLibbpf

    return WithLibbpf(OBJECT)


def main(loader_name: str) -> None:
    # bcc and clang print to standard output, so the replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def reply(message: dict[str, object]) -> None:
        replies.write(marshal.dumps(message, MARSHAL_VERSION))
        replies.flush()

    try:
        loader = _load(loader_name)
    except Lack as lack:
        reply({"error": lack.args})
        return
    reply({})
    try:
        while True:
            window = Window(loader, marshal.load(sys.stdin.buffer))
            reply({})
            marshal.load(sys.stdin.buffer)
            reply(window.read())
            window.close()
    except EOFError:
        return
