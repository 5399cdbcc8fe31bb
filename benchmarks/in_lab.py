"""python -m benchmarks.in_lab [PART[=NUMBER] ...]: the daemon's and the probes' benchmarks."""

import sys
from pathlib import Path
from statistics import median

from benchmarks.in_cluster import admission
from benchmarks.table import duration, row
from tests import nri_runtime
from tests.lab.host import PF, Host
from tests.lab.shapes import SHAPES

# Each probe under a load of in_guest.probe_costs: a rate of events, and the target for its share.
RATES = {
    "on_switch TCP": (100_000, 0.01),
    "on_receive UDP": (1_000_000, 0.05),
    "on_transmit TCP": (1_000_000, 0.05),
    "on_datagram_read UDP": (1_000_000, 0.05),
    "on_stream_read TCP": (1_000_000, 0.05),
    "on_irq_entry TCP": (100_000, None),
    "on_irq_exit TCP": (100_000, None),
    "on_softirq_entry TCP": (100_000, None),
    "on_softirq_exit TCP": (100_000, None),
    "on_page_alloc memory": (100_000, None),
    "on_file_fault memory": (100_000, None),
    "on_file_read file": (100_000, None),
}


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


def update(host, rounds=5):
    claim, grown = measure(host, "update", rounds)
    measured = f"{duration(grown)}; a claim {duration(claim)}; {grown / claim:.2f}x"
    row("an update from 2 to 4 CPUs", measured, "1x", grown <= claim)


def top(host, refreshes=15):
    serve(host)
    ours, procps, numastat = measure(host, "top", refreshes)
    theirs = f"top {duration(procps)} and numastat {duration(numastat)}"
    measured = f"{duration(ours)}; {theirs}; {ours / (procps + numastat):.2f}x"
    row("CPU time of a refresh of top, 6 workloads", measured, "1x", ours < procps + numastat)


def crowd(host, processes=2000):
    serve(host)
    empty, full = measure(host, "crowd", processes)
    measured = f"{duration(full)}; on an empty host {duration(empty)}; {full / empty:.1f}x"
    row(f"a claim beside {processes} processes", measured, "2x", full <= 2 * empty)


def cycles(host, count=1000):
    """Emulated, 10,000 take over an hour. on_host.py makes as many on the simulated host."""
    serve(host)
    resident = measure(host, "cycles", count)
    measured = " ".join(f"{size / 1e6:.1f}" for size in resident) + " MB"
    row(
        f"resident over {count} claims and releases",
        measured,
        "flat",
        resident[-1] < 1.03 * resident[1],
    )


def probe_costs(host, rounds=3):
    """In a guest whose clock counts instructions. A share takes one cycle for each, at 3 GHz."""
    host.spawn("w", "receive echo ready sleep")
    host.connect(f"{PF}v0")
    host.run("sysctl -q kernel.bpf_stats_enabled=1")
    turns = measure(host, "probe_costs", rounds)
    host.run(f"sysctl -q kernel.bpf_stats_enabled=0; ip address flush {PF}v0")
    for probe, (rate, target) in RATES.items():
        costs = [turn[probe] for turn in turns]
        share, spread = median(costs) * rate / 3e9, max(costs) / min(costs) - 1
        measured = f"{median(costs):.0f} instructions, within {spread:.1%}; {share:.2%} of a CPU"
        met = spread < 0.1 and (target is None or share <= target)
        row(f"{probe}, {rate:,} a second", measured, f"{target:.0%}" if target else "10%", met)


def loading(host, rounds=3):
    ours, peak, bcc, bccs_peak, tool = measure(host, "loading", rounds)
    for name, theirs, target in (("bcc", bcc, 0.1), ("runqlat of libbpf-tools", tool, 3)):
        measured = f"{duration(ours)}; {duration(theirs)}; {ours / theirs:.2f}x"
        row(
            f"attaching the probes, against {name}", measured, f"{target}x", ours <= target * theirs
        )
    measured = f"{peak / 1e6:.1f} MB; with bcc {bccs_peak / 1e6:.0f} MB"
    row("the probe process at its peak", measured, "25 MB", peak <= 25e6)


def window(host, rounds=5):
    host.start_placed("w", f"--cpus 2 --near {PF}", "buffer 16 ready sleep")
    sampled, static = measure(host, "window", rounds)
    measured = f"{duration(sampled)}; --for 0 {duration(static)}; {sampled / static:.2f}x"
    row("verify --for 1s, less its window", measured, "2x", sampled <= 2 * static)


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


def docker(host, rounds=15):
    """In a guest whose clock counts instructions."""
    host.write("/etc/docker/daemon.json", '{"bridge": "none", "iptables": false}')
    host.run("numapin docker; systemctl restart docker", timeout=900)
    host.run("tar -C /usr/local/bin -c workload | docker import - workload", timeout=400)
    serve(host)
    plain, passed_on, placed = measure(host, "docker", rounds)
    for name, times, target in (("any other", passed_on, 0.05), ("a placed", placed, 0.25)):
        added, spread = median(times) / median(plain) - 1, max(times) / min(times) - 1
        measured = f"{duration(median(times))}, within {spread:.0%}; runc {duration(median(plain))}"
        row(
            f"docker run, {name} container",
            f"{measured}; {added:+.1%}",
            f"{target:.0%}",
            added < target,
        )


def nri(host, rounds=21):
    host.write("/run/nri_runtime.py", Path(nri_runtime.__file__).read_text())
    host.configure('[kubernetes]\nnri = true\nnri-socket = "/run/test/nri.sock"\n')
    serve(host)
    taken = measure(host, "nri", rounds)
    measured = f"median {duration(median(taken))}, worst {duration(max(taken))}"
    row("the answer to CreateContainer", measured, "200 ms", max(taken) < 0.2)


POLLER = "[Service]\nExecStart=/usr/local/bin/workload spin\n"
BACKGROUND = """systemd-run -q --unit test-load sh -c 'while :; do
    dd if=/dev/zero of=/var/tmp/load bs=1M count=4 conv=fsync
    ping -qc 3 -i 0.05 127.0.0.1; sleep 0.2
done >/dev/null 2>&1'"""


def _interruptions(host, seconds):
    """Of the polling unit: every interrupt of its CPU, and each time that it lost that CPU."""
    host.run(f"systemctl start test-poller; {BACKGROUND}; sleep 10")
    pid = host.run("systemctl show -P MainPID test-poller").out
    (cpu,) = host.mask(pid)

    def count():
        rows = [line.split() for line in host.read("/proc/interrupts").splitlines()[1:]]
        fired = sum(int(row[1 + cpu]) for row in rows if len(row) > 2 + cpu and row[0] != "TLB:")
        return fired + int(
            host.read(f"/proc/{pid}/status").rpartition("nonvoluntary_ctxt_switches:")[2].split()[0]
        )

    before = count()
    host.run(f"sleep {seconds}")
    found = count() - before
    host.run("systemctl stop test-poller test-load")
    return found


def quiet(host, seconds=30):
    """Three boots of one disk. Each ends with what the one before it set undone."""
    unit, plain = "/etc/systemd/system/test-poller.service", host.shape.kernel_arguments
    host.write(unit, POLLER)
    host.write(
        "/etc/numapin/workloads.d/poller.toml",
        'unit = "test-poller"\ncpus = 1\npartition = "isolated"',
    )
    words = " ".join(host.numapin("prepare --apply", status=1)["kernel_arguments"])
    host.restart_with(f"{plain} {words}")
    ours, cpus = _interruptions(host, seconds), host.cpus("poller")
    host.run("rm /etc/numapin/workloads.d/poller.toml; numapin prepare --undo")

    host.write(unit, f"{POLLER}CPUAffinity={cpus}\n")
    host.restart_with(plain)
    untuned = _interruptions(host, seconds)

    host.write(
        "/etc/tuned/cpu-partitioning-variables.conf",
        f"isolated_cores={cpus}\nno_balance_cores={cpus}\n",
    )
    host.run(
        "echo cpu-partitioning > /etc/tuned/active_profile; echo manual > /etc/tuned/profile_mode"
    )
    host.run("systemd-run -q --unit test-tuned tuned")
    host.wait_for("grep -q nohz_full /etc/tuned/bootcmdline", 400)
    host.run("sleep 20")
    host.restart_with(host.run(". /etc/tuned/bootcmdline; echo $TUNED_BOOT_CMDLINE").out)
    host.wait_for("grep -q \"profile 'cpu-partitioning' applied\" /var/log/tuned/tuned.log", 400)
    theirs = _interruptions(host, seconds)
    measured = f"{ours}; tuned {theirs}; untuned {untuned}"
    row(f"interruptions of a polling CPU in {seconds} s", measured, "tuned's", ours <= theirs)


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
    "two-node": (idle, drift, loading, window, threads, start, hook, nri, crowd, update, top),
    "fresh": (quiet,),
    "counting": (probe_costs,),
    "counting-docker": (docker,),
    "eight-node": (admission,),
    "ten-node": (cycles, claims),  # in this order, so that nobody waits for 1,000 releases
}

if __name__ == "__main__":
    chosen = {
        name: [int(n)] if n else [] for name, _, n in (word.partition("=") for word in sys.argv[1:])
    }
    for shape, parts in PARTS.items():
        if parts := [part for part in parts if part.__name__ in chosen or not chosen]:
            with Host(SHAPES[shape]).running() as guest:
                for part in parts:
                    guest.clean()
                    part(guest, *chosen.get(part.__name__, ()))
