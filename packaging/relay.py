#!/usr/bin/python3 -IS
"""The container hook. It hands its call to the daemon, or without one becomes `numapin hook`.

Every container start pays for this twice, so it imports only what is built into Python.
"""

import _socket
import posix
import sys

words = sys.argv[1:]
data = sys.stdin.buffer.read()
reply = b""
try:
    connection = _socket.socket(_socket.AF_UNIX)
    connection.connect("/run/numapin/hook.sock")
    connection.sendall(b"\0".join([posix.getcwdb(), *(word.encode() for word in words), data]))
    connection.shutdown(_socket.SHUT_WR)
    while chunk := connection.recv(1 << 16):
        reply += chunk
except OSError:
    pass

if reply.endswith(b"\0"):
    status = int(reply[:1])
    (sys.stderr if status else sys.stdout).buffer.write(reply[1:-1])
    sys.exit(status)

posix.dup2(posix.memfd_create("input"), 0)
posix.pwrite(0, data, 0)
installed = "/usr/bin/numapin"
program = installed if posix.access(installed, posix.X_OK) else "/usr/local/bin/numapin"
posix.execv(program, [program, "hook", *words])
