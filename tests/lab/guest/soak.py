#!/usr/bin/python3
"""Runs inside the guest: soak SECONDS SEED. Does random things, and checks after each."""

import http.client
import itertools
import json
import random
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from numapin.host import cgroups
from numapin.host.tree import LIVE
from numapin.ledger.copies import public_copies
from numapin.model.idset import IdSet

PF, COPIES = "enp129s0", public_copies("/run/numapin")
seconds, rng = int(sys.argv[1]), random.Random(int(sys.argv[2]))
began, done, running = time.monotonic(), Counter(), {}
numbers = itertools.count()


def shell(script):
    return subprocess.run(["sh", "-c", script], capture_output=True, text=True)


def api(method, name, body=None):
    connection = http.client.HTTPConnection("localhost")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        connection.sock.connect("/run/numapin/api.sock")
        connection.request(method, f"/v1/workloads/{name}", body and json.dumps(body))
        reply = connection.getresponse()
        view = json.load(reply)
    done[f"{method} {reply.status}"] += 1
    assert reply.status != 500, view
    return reply.status


def start():
    name = f"w{next(numbers)}"
    request = {"cpus": rng.choice([1, 1, 2, 3, "500m"]), "memory": "32Mi"}
    request |= rng.choice([{}, {}, {"vfs": {PF: 1}}, {"hugepages": {"2Mi": "8Mi"}}])
    running[name] = subprocess.Popen(["workload", "buffer", "1", "sleep", "/run/test/"])
    if api("PUT", name, {"request": request, "pid": running[name].pid}) != 200 or len(running) > 6:
        kill()


def kill():
    if running:
        process = running.pop(rng.choice(list(running)))
        process.send_signal(rng.choice([signal.SIGTERM, signal.SIGKILL]))
        process.wait()


def release():
    api("DELETE", rng.choice([*running, "absent"]))


def unit():
    shell(f"systemctl {rng.choice(['restart', 'start', 'stop'])} test-soak; systemctl reset-failed")


def killed_claim():
    process = subprocess.Popen(
        ["numapin", "run", "--cpus", "1", "--", "true"], stderr=subprocess.DEVNULL
    )
    deadline = time.monotonic() + 20
    while process.poll() is None and not any(n.startswith("true-") for n in COPIES.names()):
        assert time.monotonic() < deadline, "a claim hangs"
        time.sleep(0.02)
    time.sleep(rng.random() / 2)
    process.kill()
    process.wait()


def reload():
    shell(rng.choice(["systemctl reload numapin", "systemctl daemon-reload"]))


def killed_daemon():
    """Only early on, so that one process lives long enough to show a leak."""
    if time.monotonic() - began < seconds / 6:
        shell("systemctl kill -s KILL numapin; sleep 1; systemctl restart numapin")


def hotplug():
    cpu = Path(f"/sys/devices/system/cpu/cpu{rng.randrange(2, 16)}/online")
    if shell(f"echo 0 > {cpu}").returncode:  # the kernel may say EBUSY
        done["hotplug refused"] += 1
        return
    rng.choice([start, kill, lambda: time.sleep(1)])()
    cpu.write_text("1")


def vfs_anew():
    shell(
        f"cd /sys/class/net/{PF}/device; echo 0 > sriov_numvfs; echo 4 > sriov_numvfs; udevadm settle"
    )


def faults():
    claims = list(filter(None, map(COPIES.get, COPIES.names())))
    held = [claim.placement.holding() for claim in claims]
    uses = Counter(thing for holding in held for thing in (*holding.cpus, *holding.devices))
    found = [f"{thing} is granted twice" for thing, count in uses.items() if count > 1]
    online = IdSet.parse(LIVE.read("sys/devices/system/cpu/online"))
    for claim in claims:
        if claim.state != "active" and not claim.keep:
            found.append(f"{claim.name} is left {claim.state}")
        elif claim.placement.exclusive and claim.state == "active" and not claim.degraded:
            own, hosts = (cgroups.effective(cgroup, "cpus", LIVE) for cgroup in (claim.cgroup, "/"))
            if own != claim.placement.cpus & online or own & hosts:
                found.append(f"{claim.name} has {own} for {claim.placement.cpus}; the host {hosts}")
    return found


WEIGHTS = {start: 40, kill: 16, release: 10, unit: 6, reload: 5, hotplug: 6, killed_claim: 3}
WEIGHTS |= {killed_daemon: 2, vfs_anew: 1}
samples = []
while (elapsed := time.monotonic() - began) < seconds:
    (action,) = rng.choices(list(WEIGHTS), WEIGHTS.values())
    action()
    done[action.__name__] += 1
    deadline = time.monotonic() + 20
    while found := faults():
        assert time.monotonic() < deadline, (action.__name__, found, done)
        time.sleep(0.3)
    if elapsed > len(samples) * seconds / 30:
        with suppress(psutil.Error):
            daemon = psutil.Process(int(shell("systemctl show -P MainPID numapin").stdout))
            samples.append([daemon.pid, daemon.memory_info().rss, daemon.num_fds()])
while running:
    kill()
print(json.dumps({"done": done, "samples": samples}))
