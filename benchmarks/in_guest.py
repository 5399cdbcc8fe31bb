"""Runs inside a lab guest: in_guest.py PART [NUMBER]. Prints its measurements as JSON."""

import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from numapin.enforce.live import LiveHost
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE
from numapin.lifecycle.site import Site
from numapin.lifecycle.view import View
from numapin.probe.loader import SOURCES
from numapin.verify import probes
from numapin.verify.claims import verify

SITE = Site(LiveHost())


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def api(method, name, body=None):
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect("/run/numapin/api.sock")
    connection.request(method, f"/v1/workloads/{name}", body and json.dumps(body))
    reply = connection.getresponse()
    view = json.load(reply)
    assert reply.status == 200, view
    return view


def sleeper(program="workload"):
    return subprocess.Popen([program, "sleep", "/run/test/"])


def daemon():
    return next(
        p
        for p in psutil.process_iter(["cmdline"])
        if p.info["cmdline"][-2:] == ["/usr/bin/numapin", "serve"]
    )


def idle(seconds):
    for index in range(3):
        api(
            "PUT",
            f"w{index}",
            {"request": {"cpus": 1, "vfs": {"enp129s0": 1}}, "pid": sleeper().pid},
        )
    time.sleep(3)
    before = sum(daemon().cpu_times()[:2])
    time.sleep(seconds)
    return {
        "rss": daemon().memory_info().rss,
        "cpu": (sum(daemon().cpu_times()[:2]) - before) / seconds,
    }


def drift(rounds):
    view = api("PUT", "d", {"request": {"cpus": 2}, "pid": sleeper().pid})
    taken = []
    for turn in range(rounds):
        name, wrong = (("cpuset.cpus.partition", "member"), ("cpuset.mems", "0-1"))[turn % 2]
        file = Path(f"/sys/fs/cgroup{view['cgroup']}/{name}")
        right = file.read_text()
        time.sleep(1.5)
        file.write_text(wrong)
        began = time.perf_counter()
        while file.read_text() != right:
            time.sleep(0.02)
        taken.append(time.perf_counter() - began)
    return taken


def _one_more(program, cpus):
    extra = sleeper(program=program)
    body = {"request": {"cpus": cpus, "memory": "8Mi"}, "pid": extra.pid}
    taken = timed(lambda: api("PUT", "extra", body))
    extra.kill()
    extra.wait()
    api("DELETE", "extra")
    return taken


def claims(most):
    """The time of one more claim, beside 10 workloads and beside `most`.

    A process that joins a cpuset takes its pages along, and the kernel must unmap each from all
    who share it. So it is timed with a program of its own, and with the one that the rest run.
    """
    common, found, placed = shutil.which("workload"), {}, 0
    programs = {"own code": shutil.copy(common, "/var/tmp"), "common code": common}
    kinds = {"shared": "500m", "exclusive": "1"}
    for count in (10, most):
        for index in range(placed, count):
            request = {"cpus": "10m", "memory": "1Mi"}
            api("PUT", f"w{index}", {"request": request, "pid": sleeper().pid})
        placed = count
        for code, program in programs.items():
            turns = [[_one_more(program, cpus) for cpus in kinds.values()] for _ in range(9)]
            for kind, taken in zip(kinds, zip(*turns, strict=True), strict=True):
                found.setdefault(f"{kind} claim, {code}", []).append(median(taken))
    return found


def update(rounds):
    """Whole commands, in turns: a claim of two CPUs, and two more for it."""

    def command(line):
        return timed(lambda: subprocess.run(line.split(), check=True, capture_output=True))

    pid, turns = sleeper().pid, []
    for _ in range(rounds + 1):
        turns.append(
            (command(f"numapin place w --pid {pid} --cpus 2"), command("numapin update w --cpus 4"))
        )
        command("numapin release w")
    return [median(column) for column in zip(*turns[1:], strict=True)]


def top(refreshes):
    """The CPU seconds of one refresh: ours on a terminal, and procps's with numastat's."""
    pids, interval = [sleeper().pid for _ in range(6)], 2
    for index, pid in enumerate(pids):
        api("PUT", f"w{index}", {"request": {"cpus": 2}, "pid": pid})

    def on_a_terminal(*command):
        outer, inner = os.openpty()
        os.set_blocking(outer, False)
        variables = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
        with subprocess.Popen(command, stdin=inner, stdout=inner, env=variables) as process:
            used = []
            for seconds in (5 * interval, refreshes * interval):
                for _ in range(seconds):
                    time.sleep(1)
                    with suppress(BlockingIOError):
                        os.read(outer, 1 << 20)
                used.append(sum(psutil.Process(process.pid).cpu_times()[:2]))
            process.kill()
        return (used[1] - used[0]) / refreshes

    ours = on_a_terminal("numapin", "top", "--interval", f"{interval}s")
    procps, before = on_a_terminal("top", "-d", str(interval)), sum(os.times()[2:4])
    for pid in pids * refreshes:
        subprocess.run(["numastat", "-p", str(pid)], check=True, capture_output=True)
    return ours, procps, (sum(os.times()[2:4]) - before) / refreshes


def crowd(processes):
    """The time of one claim on an empty host, and beside this many processes of others."""
    found, program = [], shutil.copy(shutil.which("workload"), "/var/tmp")
    for count in (0, processes):
        loop = f"for i in $(seq {count}); do workload sleep /run/test/ & done"
        subprocess.run(["sh", "-c", loop], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        time.sleep(5)
        found.append(median(_one_more(program, "2") for _ in range(7)))
    return found


def cycles(count):
    pid, resident, process = sleeper().pid, [], daemon()
    for turn in range(1, count + 1):
        api(
            "PUT", f"c{turn}", {"request": {"cpus": "1" if turn % 100 == 0 else "500m"}, "pid": pid}
        )
        api("DELETE", f"c{turn}")
        if turn % (count // 10) == 0:
            resident.append(process.memory_info().rss)
    return resident


def probe_costs(rounds):
    """For each round and probe: the nanoseconds of one run, by the kernel's own statistics."""
    talk = ["systemd-run", "-q", "--wait", "ip", "netns", "exec", "peer", "workload"]
    loads = {
        "TCP": [*talk, "talk", "192.0.2.1", "2000"],
        "UDP": [*talk, "send", "192.0.2.1", "500"],
        "memory": ["workload", "pages", "5000"],
        "file": ["dd", "if=/usr/bin/python3", "of=/dev/null", "bs=4k", "status=none"],
    }
    pids = (int(Path("/run/test/w").read_text()), os.getpid())
    running, found = probes.Probes("libbpf"), []
    running.start(probes.Job({}, dict.fromkeys(pids, 1), timed_cpus=read_machine(LIVE).cpus))

    def statistics():
        texts = (file.read_text() for file in Path(f"/proc/{running.pid}/fdinfo").iterdir())
        programs = [dict(re.findall(r"(\w+):\s*(\w+)", t)) for t in texts if "run_cnt" in t]
        programs.sort(key=lambda program: int(program["prog_id"]))
        return [(int(program["run_time_ns"]), int(program["run_cnt"])) for program in programs]

    files = re.findall(r'"(\w+\.c)"', Path(SOURCES, "probes.c").read_text())
    names = [n for f in files for n in re.findall(r"int (on_\w+)", Path(SOURCES, f).read_text())]
    for _ in range(rounds):
        costs = {}
        for load, command in loads.items():
            before = statistics()
            subprocess.run(command, check=True)
            for name, old, new in zip(names, before, statistics(), strict=True):
                if (runs := new[1] - old[1]) >= 400:
                    costs[f"{name} {load}"] = (new[0] - old[0]) / runs
        found.append(costs)
    running.close()
    return found


def loading(rounds):
    """From the start of the probe process until all its probes are attached, and its peak size."""

    def ours(loader):
        running = probes.Probes(loader)
        taken = timed(lambda: running.start(probes.Job({})))
        running.stop()
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{running.pid}/status").read_text())
        running.close()
        return taken, int(peak[1]) * 1024

    def tool():
        """It prints its heading once it has attached."""
        began = time.perf_counter()
        with subprocess.Popen(
            ["stdbuf", "-oL", "runqlat-libbpf"], stdout=subprocess.PIPE
        ) as process:
            assert process.stdout.readline().startswith(b"Tracing")
            taken = time.perf_counter() - began
            process.kill()
        return taken

    turns = [(*ours("libbpf"), *ours("bcc"), tool()) for _ in range(rounds + 1)][1:]
    return [median(column) for column in zip(*turns, strict=True)]


def window(rounds):
    def whole(seconds):
        command = ["numapin", "verify", "w", "--for", seconds]
        return timed(lambda: subprocess.run(command, check=True, capture_output=True))

    turns = [(whole("1s") - 1, whole("0")) for _ in range(rounds + 1)][1:]
    return [median(column) for column in zip(*turns, strict=True)]


def start(rounds):
    """A whole command with two CPUs, under numapin and under systemd with the same cpuset."""
    ours = ["numapin", "run", "--cpus", "2", "--", "true"]
    cpuset = ["-p", "AllowedCPUs=2-3", "-p", "AllowedMemoryNodes=0"]
    theirs = ["systemd-run", "-q", "--scope", *cpuset, "true"]

    def mean_of_five(command):
        """In a row, so that each pays for what systemd or the daemon still does after it."""
        time.sleep(2)
        return timed(lambda: [subprocess.run(command, check=True) for _ in range(5)]) / 5

    times = [[mean_of_five(ours), mean_of_five(theirs)] for _ in range(rounds + 1)][1:]
    return [median(column) for column in zip(*times, strict=True)]


def hook(rounds):
    def podman(*flags):
        command = ["podman", "run", "--rm", "--network=none", *flags, "workload", "/workload"]
        return timed(lambda: subprocess.run(command, check=True))

    times = [[podman(), podman("--annotation=numapin.io/cpus=2")] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def docker(rounds):
    """In a guest whose clock counts instructions: with runc, passed on, and placed."""

    def run(*flags):
        command = ["docker", "run", "--rm", "--network=none", *flags, "workload", "/workload"]
        return timed(lambda: subprocess.run(command, check=True))

    ours, annotation = "--runtime=numapin", "--annotation=numapin.io/cpus=1"
    times = [[run(), run(ours), run(ours, annotation)] for _ in range(rounds + 1)]
    return list(zip(*times[1:], strict=True))


def nri(rounds):
    """Guaranteed containers with whole CPUs, three pods at a time, from a stand-in runtime."""
    from nri_runtime import Runtime, container, field, pod

    with socket.create_server("/run/test/nri.sock", family=socket.AF_UNIX) as listener:
        runtime, taken = Runtime(listener.accept()[0]), []
    runtime.call("Configure")
    runtime.call("Synchronize")
    for turn in range(rounds):
        Path(f"/sys/fs/cgroup/test-kubepods/pod{turn}").mkdir(parents=True)
        if turn > 2:
            Path(f"/sys/fs/cgroup/test-kubepods/pod{turn - 3}").rmdir()
        time.sleep(2)
        call = field(1, pod(f"p{turn}", f"/test-kubepods/pod{turn}")) + field(2, container("c", 2))
        began = time.perf_counter()
        failure, reply = runtime.call("CreateContainer", call)
        taken.append(time.perf_counter() - began)
        assert not failure and reply.blob(1), failure
    return taken


def threads(sampled):
    """The static checks on workload `many`, against taskset on some of its threads."""
    read_machine(LIVE)
    found, view = [], View(SITE, SITE.read_config())
    ours = timed(lambda: found.extend(verify(view, "many", 0, probes.Probes(), print).results))
    count = len(found[0].masks)
    loop = f"ls /proc/$(cat /run/test/many)/task | head -{sampled} | xargs -n1 taskset -cp"
    return [
        count,
        ours,
        timed(lambda: subprocess.run(["sh", "-c", loop], capture_output=True, check=True))
        * count
        / sampled,
    ]


print(json.dumps(globals()[sys.argv[1]](int(sys.argv[2]))))
