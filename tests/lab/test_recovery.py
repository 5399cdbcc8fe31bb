"""Crashes, a full disk and a damaged ledger."""

import pytest

from tests.lab.host import PF

pytestmark = pytest.mark.lab
LEDGER = "/var/lib/numapin/ledger.sqlite"


@pytest.mark.slow
@pytest.mark.shapes("two-node")  # where no irqbalance keeps changing the masks
@pytest.mark.parametrize("phase", ["claim", "release"])
@pytest.mark.parametrize("target", ["pid", "unit"])
def test_sigkill_at_every_step(host, phase, target):
    bystander = host.start_placed("bystander", f"--cpus 2 --vf {PF}=1")
    cpus = host.cpus("bystander")
    victim = (
        f"--pid {host.spawn('v')}" if target == "pid" else (host.service("v") and "--unit test-v")
    )
    steps = host.run(
        f"crash {phase} {victim} --cpus 2 --memory 64Mi --vf {PF}=1", timeout=900
    ).json()
    assert steps >= 12
    assert host.mask(bystander) == cpus


@pytest.mark.slow
def test_a_full_disk_refuses_new_claims_and_leaks_nothing(host):
    host.run(
        "mkdir -p /run/small; mount -t tmpfs -o size=1m none /run/small; mount --bind /run/small /var/lib/numapin"
    )
    try:
        before = host.state()
        pid = host.start_placed("a", "--cpus 2")
        placed = host.state()
        host.run(f"rm -f {LEDGER}-journal; cat /dev/zero > /var/lib/numapin/filler || true")
        result = host.run("numapin run --cpus 2 -- touch /run/test/started", check=False)
        assert result.status == 3 and "free some space" in result.err
        host.run("[ ! -e /run/test/started ]")
        host.assert_as_it_was(placed)
        assert host.mask(pid) == host.cpus("a")
        assert host.numapin("status")["workloads"][0]["name"] == "a"
        host.end("a")
        host.run("rm /var/lib/numapin/filler; numapin run --cpus 8 -- true")
        host.assert_as_it_was(before)
    finally:
        host.run("umount /var/lib/numapin /run/small")


@pytest.mark.slow
def test_a_damaged_ledger_is_set_aside_and_rebuilt(host):
    before = host.state()
    pid = host.start_placed("a", f"--cpus 2 --vf {PF}=1")
    cpus, vf = host.cpus("a"), host.claim("a")["placement"]["devices"][0]["pci_address"]
    for damage, source in (
        (f"truncate -s 5000 {LEDGER}", "their copies"),
        (f"echo '{{}}\"' > {LEDGER}; rm -r /run/numapin/claims", "the running host"),
    ):
        result = host.run(
            f"{damage}; numapin run --cpus 6 --vf {PF}=3 -- sh -c 'echo $NUMAPIN_CPUS $NUMAPIN_VFS'"
        )
        assert result.out.split()[0] == "10-15" and vf not in result.out
        assert f"recovered from {source}: a" in result.err
        assert host.mask(pid) == cpus == host.cpus("a")
    assert host.run(f"ls {LEDGER}.damaged-*[0-9] | wc -l; rm {LEDGER}.damaged-*").out == "2"
    host.end("a")
    host.assert_as_it_was(before)


@pytest.mark.slow
def test_a_reused_pid_is_not_mistaken_for_the_workload(host):
    pid = host.spawn("a")
    everything = host.mask(pid)
    host.numapin(f"place a --pid {pid} --cpus 8")
    host.run(f"kill {pid}; while [ -e /proc/{pid} ]; do sleep 0.1; done")
    host.run(
        f"until [ -e /proc/{pid} ]; do echo {pid - 1} > /proc/sys/kernel/ns_last_pid; workload ready /run/test/b sleep & done"
    )
    cgroup = host.read(f"/proc/{pid}/cgroup")
    host.run("systemctl start numapin")
    status = host.api("GET", "/v1/workloads")[1]
    assert (status["workloads"], status["shared_cpus"]) == ([], "0-15")
    assert (host.mask(pid), host.read(f"/proc/{pid}/cgroup")) == (everything, cgroup)
