"""Half an hour of random starts, stops, kills, reloads and hotplug."""

import os

import pytest

pytestmark = [pytest.mark.lab, pytest.mark.slow]
SECONDS = int(os.environ.get("SOAK_SECONDS", 1800))


@pytest.mark.shapes("two-node")
def test_no_overlap_no_leak_and_flat_memory(host):
    host.configure('[cpu]\nreserved = "0,1"\n[memory]\ngrow-hugepages = { 2Mi = "64Mi" }\n')
    host.write("/etc/systemd/system/test-soak.service", "[Service]\nExecStart=workload sleep\n")
    host.run("mkdir /etc/numapin/workloads.d; systemctl start numapin")
    before = host.state()
    host.write("/etc/numapin/workloads.d/soak.toml", 'unit = "test-soak"\ncpus = 2\n')
    host.run("systemctl daemon-reload")
    found = host.run(f"soak {SECONDS} {os.environ.get('SEED', 1)}", timeout=SECONDS + 300).json()
    print(found)

    host.run("systemctl stop test-soak; rm /etc/numapin/workloads.d/soak.toml")
    host.wait_for('[ -z "$(ls /run/numapin/claims)" ]')
    host.numapin("release absent")  # which waits for the daemon to finish its turn
    host.assert_as_it_was(before)
    assert "Traceback" not in host.run("journalctl -u numapin").out
    pids, resident, files = zip(*found["samples"][10:], strict=True)
    assert len(set(pids)) == 1 and min(files[-5:]) <= min(files[:5])
    assert max(resident[-5:]) < 1.03 * max(resident[:5])
    assert found["done"]["PUT 200"] > SECONDS / 20
