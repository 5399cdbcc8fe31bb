"""python -m benchmarks.in_lab [PART[=NUMBER] ...]: the daemon's and the probes' benchmarks."""

import sys
from pathlib import Path
from statistics import median

from benchmarks.in_cluster import admission
from benchmarks.table import duration, row
from tests import nri_runtime
from tests.lab.host import PEER, PF, Host
from tests.lab.shapes import SHAPES


def measure(host, part, number):
    host.write("/run/in_guest.py", Path(__file__).with_name("in_guest.py").read_text())
    return host.run(f"python3 /run/in_guest.py {part} {number}", timeout=4 * 3600).json()


def serve(host):
    host.run(
        "systemctl start numapin"
        if host.shape.systemd
        else "numapin serve >/run/test/serve.log 2>&1 &"
    )
    host.wait_for("curl -sf --unix-socket /run/numapin/api.sock http://localhost/healthz")


def idle(host, seconds=180):
    serve(host)
    found = measure(host, "idle", seconds)
    row("idle daemon, resident", f"{found['rss'] / 1e6:.1f} MB", "40 MB", found["rss"] < 40e6)
    row(f"idle daemon, CPU over {seconds} s", f"{found['cpu']:.3%}", "0.1%", found["cpu"] < 0.001)


def drift(host, rounds=12):
    serve(host)
    taken = measure(host, "drift", rounds)
    row(
        "drift repaired",
        f"median {duration(median(taken))}, worst {duration(max(taken))}",
        "1 s",
        max(taken) < 1,
    )


def claims(host, most=1000):
    serve(host)
    for kind, (few, many) in measure(host, "claims", most).items():
        measured = f"{duration(many)}; at 10, {duration(few)}; {many / few:.1f}x"
        row(f"{kind}, at {most}", measured, "3x", many <= 3 * few)


def crowd(host, processes=2000):
    serve(host)
    empty, full = measure(host, "crowd", processes)
    measured = f"{duration(full)}; on an empty host {duration(empty)}; {full / empty:.1f}x"
    row(f"a claim beside {processes} processes", measured, "2x", full <= 2 * empty)


def cycles(host, count=10_000):
    serve(host)
    resident = measure(host, "cycles", count)
    measured = " ".join(f"{size / 1e6:.1f}" for size in resident) + " MB"
    row(
        f"resident over {count} claims and releases",
        measured,
        "flat",
        resident[-1] < 1.03 * resident[1],
    )


def overhead(host, rounds=15):
    host.start_placed("compute", "--cpus 1", "ready" + " wait compute 100" * 2 * rounds + " sleep")
    host.start_placed(
        "flood",
        f"--cpus 1 --vf {PF}=1",
        "ready" + f" wait flood {PEER} 3000" * 2 * rounds + " sleep",
    )
    host.connect(host.netdev("flood"))
    found = measure(host, "overhead", rounds)
    for name, kind, target in (("compute", "CPU", 0.01), ("flood", "packet", 0.05)):
        off, on = found[name]
        # Emulation's noise only ever adds time, so the fastest turns are compared.
        cost, noise = min(on) / min(off) - 1, abs(min(off[::2]) / min(off[1::2]) - 1)
        row(
            f"probes on a {kind}-bound workload",
            f"{cost:+.1%}; off against off varies {noise:.1%}",
            f"{target:.0%}",
            cost < target if noise < target else None,  # otherwise this run cannot tell
        )


def compiling(host, rounds=3):
    ours, empty = measure(host, "compiling", rounds)
    row(
        "compiling the probes",
        f"{duration(ours)}; empty {duration(empty)}; {ours / empty:.2f}x",
        "2x",
        ours <= 2 * empty,
    )


def start(host, rounds=3):
    for how, target in (("no daemon", 5), ("the daemon", 3)):
        ours, theirs = measure(host, "start", rounds)
        measured = f"{duration(ours)}; systemd-run {duration(theirs)}; {ours / theirs:.1f}x"
        row(f"numapin run, {how}", measured, f"{target}x", ours <= target * theirs)
        serve(host)


def hook(host, rounds=5):
    host.import_image()
    for how in ("no daemon", "the daemon"):
        plain, placed = measure(host, "hook", rounds)
        measured = f"{duration(placed)}; without it {duration(plain)}; {placed / plain - 1:+.0%}"
        row(f"podman run with the hook, {how}", measured, "25%", placed < 1.25 * plain)
        serve(host)


def nri(host, rounds=21):
    host.write("/run/nri_runtime.py", Path(nri_runtime.__file__).read_text())
    host.configure('[kubernetes]\nnri = true\nnri-socket = "/run/test/nri.sock"\n')
    serve(host)
    taken = measure(host, "nri", rounds)
    measured = f"median {duration(median(taken))}, worst {duration(max(taken))}"
    row("the answer to CreateContainer", measured, "200 ms", max(taken) < 0.2)


def threads(host, sampled=500):
    host.start_placed("many", "--cpus 2", "ready wait threads 9999 ready sleep")
    host.run("systemctl set-property --runtime numapin-many.scope TasksMax=infinity")
    host.run("pid=$(cat /run/test/many); rm /run/test/many; kill -USR1 $pid")
    host.wait_for("[ -s /run/test/many ]", 300)
    count, ours, loop = measure(host, "threads", sampled)
    row(
        f"static checks on {count} threads",
        f"{duration(ours)}; taskset {duration(loop)}; {ours / loop:.3f}x",
        "0.1x",
        ours < loop / 10,
    )


# Many claims go to the guest without systemd, which emulation does not slow down as much.
PARTS = {
    "two-node": (idle, drift, overhead, compiling, threads, start, hook, nri, crowd),
    "eight-node": (admission,),
    "ten-node": (claims, cycles),
}

if __name__ == "__main__":
    chosen = {
        name: [int(n)] if n else [] for name, _, n in (word.partition("=") for word in sys.argv[1:])
    }
    for shape, parts in PARTS.items():
        if parts := [part for part in parts if part.__name__ in chosen or not chosen]:
            with Host(SHAPES[shape]).running() as guest:
                for part in parts:
                    part(guest, *chosen.get(part.__name__, ()))
                    guest.clean()
