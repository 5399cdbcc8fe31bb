"""Time that is taken from an exclusive CPU by other means than a task."""

import pytest

from tests.lab import paths
from tests.lab.host import FAR_PF, PF

pytestmark = [pytest.mark.lab, pytest.mark.shapes("two-node")]


def test_others_packets_on_its_cpu_fail_it_and_its_own_do_not(networked):
    host, rps = networked, f"/sys/class/net/{PF}v0/queues/rx-0/rps_cpus"
    host.start_placed("w", f"--cpus 2 --near {PF}", "echo ready sleep")
    host.run(f"{paths.steer('direct', 12)}; echo {1 << host.cpus('w').first:x} > {rps}")
    try:
        theirs = host.verify("w", "ip netns exec peer workload send 10.0.0.1 300")["w"]
        own = host.verify("w", "ip netns exec peer workload talk 10.0.0.1 300")["w"]
        host.run(paths.steer("direct", 4))
        hidden = host.verify("w", "ip netns exec peer workload talk 10.0.0.1 300")["w"]
    finally:
        host.run(f"echo 0 > {rps}")
    assert f"softirq net_rx of {PF}v0 took" in theirs.failed["intruders"]
    assert f"RPS of {PF}v0 rx-0" in theirs.failed["irqs"]
    assert own["intruders"]["verdict"] == own["traffic"]["verdict"] == "ok", own
    assert "before RPS" in hidden.failed["traffic"]


def test_a_busy_sibling_thread_is_named(host):
    host.start_placed("w", f"--cpus 1 --near {FAR_PF}")
    sibling = host.cpus("w").first ^ 1
    host.service("hog", f"pin {sibling} ready spin")
    summary = host.verify("w")["w"].failed["intruders"]
    assert f"CPU {sibling}, a sibling thread" in summary and "test-hog.service" in summary
    host.run("systemctl stop test-hog")
    assert host.verify("w")["w"]["intruders"]["verdict"] == "ok"


@pytest.mark.slow
def test_packets_that_pass_no_hook_leave_traffic_not_measured(networked):
    """A packet socket that bypasses the queues sends what only the interface's counter sees."""
    host = networked
    host.start_placed("w", f"--cpus 2 --near {PF}", "echo ready sleep")
    host.write(
        "/run/test/bypass.py",
        f"""import socket, time
s = socket.socket(socket.AF_PACKET, socket.SOCK_RAW); s.setsockopt(263, 20, 1); s.bind(("{PF}v0", 0))
for _ in range(300): s.send(bytes([2] * 6) + s.getsockname()[4] + bytes(50)); time.sleep(0.002)""",
    )
    host.run(paths.steer("direct", 12))
    during = "ip netns exec peer workload talk 10.0.0.1 60; python3 /run/test/bypass.py"
    traffic = host.verify("w", during)["w"]["traffic"]
    assert traffic["verdict"] == "not measured" and traffic["coverage"]["share"] < 0.5, traffic
