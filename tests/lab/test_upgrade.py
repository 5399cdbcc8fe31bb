"""What the first release placed is taken over, while it runs, by today's code."""

import io
import shutil
import subprocess
import tarfile

import pytest

from tests.lab.host import FAR_PF, PF
from tests.lab.vm import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.slow]
RELEASE = "66a269e"
INSTALLED = "/usr/lib/python3/dist-packages/numapin"
CONFIG = f"""
[memory]
grow-hugepages = {{ 2Mi = "256Mi" }}
[pools.bound]
pf = "{PF}"
bind = "vfio-pci"
vlan = 42
"""


def install_the_release(host):
    """Over today's, with today's C core, which is the same."""
    share = host.folder / "share"
    shutil.rmtree(share / "agent", ignore_errors=True)
    archive = subprocess.check_output(["git", "archive", RELEASE, "agent"], cwd=PROJECT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extraction_filter = lambda member, _: member
        files.extractall(share)
    host.run(f"""rm -rf /var/tmp/release; cp -r /lab/agent/numapin /var/tmp/release; cp {INSTALLED}/plan/*.so /var/tmp/release/plan
        mount --bind /var/tmp/release {INSTALLED}""")


def status_as_released(host, released):
    """Without the keys that were added since."""
    status = host.numapin("status")
    pairs = zip(status["workloads"], released["workloads"], strict=True)
    status["workloads"] = [{key: now[key] for key in then} for now, then in pairs]
    return {key: status[key] for key in released}


@pytest.mark.shapes("two-node")
def test_a_ledger_of_the_first_release_is_taken_over_whole(host):
    host.import_image()
    host.configure(CONFIG)
    host.write("/etc/systemd/system/test-d.service", "[Service]\nExecStart=workload sleep")
    host.service("adopted", properties="-p CPUQuota=50%")
    pids = {name: host.spawn(name) for name in ("own", "shared")}
    host.run("rm -rf /var/lib/numapin /run/numapin")
    before = host.state()
    install_the_release(host)
    try:
        host.write("/etc/numapin/workloads.d/d.toml", 'unit = "test-d"\ncpus = 1')
        host.run(
            f"""systemctl daemon-reload; systemctl start test-d
            numapin place own --pid {pids["own"]} --cpus 2 --vf bound=1 --hugepages 2Mi=16Mi
            numapin place shared --pid {pids["shared"]} --cpus 500m --near {FAR_PF}
            numapin place adopted --unit test-adopted --cpus 2
            numapin place vm --cpus 1 --memory 8Mi --spec hw:cpu_policy=dedicated,hw:mem_page_size=2MB
            podman run -d --network none --annotation numapin.io/name=c --annotation numapin.io/cpus=1 \\
                workload /workload sleep""",
            timeout=600,
        )
        status, placed = host.numapin("status"), host.state()
        host.run("[ ! -e /var/lib/numapin/kept ]")  # so that was the old code
    finally:
        host.run(f"umount {INSTALLED}")
    try:
        assert len(status["workloads"]) == 6 and status_as_released(host, status) == status
        host.run("systemctl start numapin")
        assert status_as_released(host, status) == status and host.state() == placed
        assert "numapin_drift_repairs_total 0" in host.api("GET", "/metrics")[1]
        # The release's hook ran in the unit's cgroup, which keeps the cache of what it compiled.
        host.run("rm -r /var/tmp/release")
        assert host.numapin("verify --for 0")["verdict"] == "ok"

        # From now on it outlives even the loss of all its files.
        host.run("systemctl stop numapin; rm -r /var/lib/numapin/ledger* /run/numapin/claims")
        said = host.run("numapin release absent").err
        assert "from the running host: adopted, c, d, own, shared" in said and "copies: vm" in said
        assert status_as_released(host, status) == status

        cpus = host.cpus("d")
        host.run("systemctl restart test-d")
        assert host.mask("$(systemctl show -P MainPID test-d)") == cpus
    finally:
        host.remove_containers()
    host.run("systemctl stop test-d; rm /etc/numapin/workloads.d/d.toml; numapin release --all")
    assert host.read("/sys/fs/cgroup/system.slice/test-adopted.service/cpu.max") == "50000 100000"
    assert "vlan" not in host.run(f"ip link show {PF}").out
    host.assert_as_it_was(before)
