"""Settings for one workload, and the noise on its CPUs."""

import re
from collections import Counter

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import PEER, PF

pytestmark = pytest.mark.lab

TUNED = {
    "cpus": 2,
    "options": "idle-siblings",
    "partition": "isolated",
    "wake-latency": "10us",
    "scheduler": "fifo:50",
}
LATENCIES = "cd /sys/devices/system/cpu; grep -lx 10 cpu*/power/pm_qos_resume_latency_us"


def a_process(host):
    flags = " ".join(
        f"--{key.removesuffix('s') if key == 'options' else key} {v}" for key, v in TUNED.items()
    )
    return host.start_placed("w", flags, "threads 1 ready sleep")


def a_declared_unit(host):
    host.write(
        "/etc/systemd/system/test-w.service",
        "[Service]\nExecStart=/usr/local/bin/workload threads 1 ready /run/test/w sleep",
    )
    keys = "".join(f'{key} = "{value}"\n' for key, value in TUNED.items())
    host.write("/etc/numapin/workloads.d/w.toml", f'unit = "test-w"\n{keys}')
    host.run("systemctl daemon-reload; systemctl start test-w")
    host.wait_for("[ -s /run/test/w ]")
    return int(host.read("/run/test/w"))


def a_container(host):
    keys = " ".join(f"--annotation numapin.io/{key}={value}" for key, value in TUNED.items())
    host.run(f"""systemctl start numapin; podman run -d --name w --network none {keys} \\
        --annotation numapin.io/name=w workload /workload threads 1 sleep""")
    return int(host.run("podman inspect -f '{{.State.Pid}}' w").out)


@pytest.mark.parametrize(
    "start",
    [
        a_process,
        *(pytest.param(one, marks=pytest.mark.slow) for one in (a_declared_unit, a_container)),
    ],
)
def test_its_settings_hold_from_its_start_and_are_put_back(host, start):
    everything = host.mask(1)
    try:
        pid = start(host)
        cpus, idle = host.cpus("w"), IdSet.parse(host.claim("w")["placement"]["idle"])
        assert host.mask(pid) == cpus and idle == IdSet.of(cpu + 1 for cpu in cpus)
        assert host.mask(1) == everything - cpus - idle
        assert IdSet.parse(host.read("/sys/fs/cgroup/cpuset.cpus.isolated")) == cpus | idle
        assert host.run(f"ps -Lo cls=,rtprio= -p {pid}").out.split() == ["FF", "50"] * 2
        assert IdSet.of(map(int, re.findall(r"cpu(\d+)", host.run(LATENCIES).out))) == cpus
        host.numapin("release w")
        assert host.run(f"ps -Lo cls= -p {pid}").out.split() == ["TS"] * 2
        assert host.mask(1) == everything and not host.run(LATENCIES, check=False).out
    finally:
        if start is a_container:
            host.remove_containers()


@pytest.mark.slow
def test_a_governor_is_refused_where_there_is_no_frequency_scaling(host):
    result = host.run("numapin run --cpus 2 --governor performance -- true", check=False)
    assert result.status == 3 and "has no frequency scaling" in result.err


@pytest.mark.slow
@pytest.mark.shapes("real-time")
def test_the_kernels_own_real_time_threads_stay_above_it(host):
    def priorities():
        return set(host.run("ps -o rtprio= -p $(pgrep -d, -x '(rcuc|ktimers)/4')").out.split())

    host.start_placed("w", f"--cpus 1 --near {PF} --scheduler fifo:50")
    assert priorities() == {"51"}
    host.end("w")
    assert priorities() == {"1"}


def noise_of(report, cpu):
    (own,) = (one for one in report.notes["noise"]["evidence"]["cpus"] if one["cpu"] == cpu)
    return own, {cause["name"]: cause["count"] for cause in own["causes"]}


@pytest.mark.shapes("two-node")
def test_planted_noise_is_blamed_on_what_made_it(host):
    """Its control thread, on a shared CPU, flushes the TLB of the one that polls."""
    steps = "pin 12 name flusher protect name poller pin 8 ready spin"
    host.start_placed("w", f"--cpus 1 --near {PF} --shared-cpus", steps)
    own, causes = noise_of(report := host.verify("w", seconds=2)["w"], 8)
    assert report["cpuset"]["verdict"] == report["threads"]["verdict"] == "ok", report
    assert report.notes["noise"]["coverage"]["share"] > 0.9
    assert causes["timer tick"] > 50 and "not in nohz_full" in own["tick"]
    assert own["ipis"][0]["count"] > 5 and own["ipis"][0] | {"count": 0} == {
        "sender": "flusher",
        "purpose": "TLB flush",
        "count": 0,
    }
    assert not [name for name in causes if PF in name]

    host.connect(f"{PF}v0")
    plant = f"""for n in $(ls /sys/class/net/{PF}v0/device/msi_irqs); do echo 8 > /proc/irq/$n/smp_affinity_list; done
        ping -qc 40 -i 0.02 {PEER}; for n in $(seq 20); do cat /proc/sys/vm/stat_refresh; done"""
    try:
        own, causes = noise_of(host.verify("w", plant)["w"], 8)
    finally:
        host.run(f"ip address flush {PF}v0; ip link set {PF}v0 down")
    assert (
        sum(count for name, count in causes.items() if name.startswith("IRQ") and PF in name) >= 30
    ), causes
    assert sum(count for name, count in causes.items() if name.startswith("kworker/8")) >= 20, (
        causes
    )
    assert own["interruptions"] == sum(bucket["count"] for bucket in own["histogram"]) > 100
    assert own["histogram"][-1]["below_seconds"] / 2 <= own["longest_seconds"] + 1e-6


@pytest.mark.slow
@pytest.mark.shapes("two-node")
def test_a_limit_on_noise_passes_or_fails_and_the_page_and_the_daemon_show_it(host):
    def verdict(limit, status):
        (view,) = host.numapin(
            f"verify w --for 1s --max-noise {limit} --html /run/test/page", status
        )["workloads"]
        return next(check["verdict"] for check in view["checks"] if check["name"] == "noise")

    host.configure(
        '[service]\nverify-every = "60s"\nverify-for = "1s"\n[thresholds]\nkernel-intrusion = "90%"'
    )
    pid = host.start_placed("w", "--cpus 1", "ready wait spin")
    assert verdict("5s", 1) == "not measured"
    host.run(f"kill -USR1 {pid}")
    assert (verdict("5s", 0), verdict("1us", 1)) == ("ok", "failed")
    assert "The interruptions of CPU" in host.read("/run/test/page")
    host.run("systemctl start numapin")
    host.wait_for(
        "curl -s --unix-socket /run/numapin/api.sock localhost/metrics | grep -q '^numapin_noise_longest.*workload=\"w\"'",
        200,
    )


@pytest.mark.slow
@pytest.mark.shapes("real-time")
def test_the_counts_agree_with_rtlas(host):
    host.configure('[cpu]\npartition = "none"')  # so that rtla's own thread can run there
    host.start_placed("w", f"--cpus 1 --near {PF}")
    # It prints its sums each second. Its start is noisy, and lies outside both counts.
    host.run(
        "systemd-run -q --unit test-rtla sh -c 'stdbuf -oL rtla osnoise top -c 4 -H 0 >/run/test/rtla'"
    )
    host.wait_for("grep -q '#5 ' /run/test/rtla")
    latest = "grep -a '^ *4 #' /run/test/rtla | tail -n 1 >> /run/test/sums"
    own, causes = noise_of(host.verify("w", f"{latest}; sleep 60; {latest}", seconds=0.1)["w"], 4)
    first, last = (line.split()[-3:] for line in host.read("/run/test/sums").splitlines())
    irqs, softirqs, threads = (int(b) - int(a) for a, b in zip(first, last, strict=True))
    ours = Counter()
    for cause in own["causes"]:
        ours[cause["kind"]] += cause["count"] * (cause["name"] != "osnoise/4")
    print(irqs, softirqs, threads, ours, causes)
    assert ours["irq"] + ours["vector"] == pytest.approx(irqs, rel=0.1)
    # On this kernel softirqs run in threads, and rtla counts only those.
    assert ours["task"] + ours["per_cpu_thread"] == pytest.approx(threads, rel=0.1)


@pytest.mark.shapes("two-node")
def test_the_weights_are_put_back_and_dpdks_files_removed_when_it_ends(host):
    weight, file = "/sys/kernel/mm/mempolicy/weighted_interleave/node1", "/dev/hugepages/wmap_0"
    host.configure("[memory]\nweights = { normal = 3 }")
    request = "--name w --cpus 1 --memory-policy weighted --secondary-processes true"
    assert host.run(f"numapin run {request} -- sh -c 'touch {file}; cat {weight}'").out == "3"
    assert host.run(f"[ ! -e {file} ]; cat {weight}").out == "1"
