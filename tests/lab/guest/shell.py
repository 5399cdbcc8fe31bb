#!/usr/bin/python3
"""Runs inside the guest: executes the shell scripts that the host sends over a virtio port."""

import glob
import json
import os
import signal
import subprocess
import tempfile
import threading
import time

ENVIRONMENT = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin", "LANG": "C.UTF-8"}
replying = threading.Lock()


def execute(port, job):
    # Files, not pipes: a script may leave a background process holding its output open.
    with tempfile.TemporaryFile(dir="/run") as out, tempfile.TemporaryFile(dir="/run") as err:
        shell = subprocess.Popen(
            ["bash", "-ec", job["script"]],
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            env=ENVIRONMENT,
            cwd="/root",
            start_new_session=True,
        )
        timer = threading.Timer(job["timeout"], os.killpg, (shell.pid, signal.SIGKILL))
        timer.start()
        reply = {"id": job["id"], "status": shell.wait()}
        timer.cancel()
        for key, file in (("out", out), ("err", err)):
            file.seek(0)
            reply[key] = file.read().decode(errors="replace")
    data = b"\n" + json.dumps(reply).encode() + b"\n"
    with replying:
        while data:
            data = data[os.write(port, data) :]


def main():
    while not (ports := glob.glob("/dev/vport*")):
        time.sleep(0.1)
    port, pending = os.open(ports[0], os.O_RDWR), b""
    while True:
        if not (chunk := os.read(port, 65536)):
            time.sleep(0.2)  # Nobody is connected.
        *lines, pending = (pending + chunk).split(b"\n")
        for line in lines:
            try:
                job = json.loads(line)
            except ValueError:
                continue  # Half a line, sent while the guest was booting.
            threading.Thread(target=execute, args=(port, job)).start()


main()
