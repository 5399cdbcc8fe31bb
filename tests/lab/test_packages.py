"""The debs, in guests that have neither a checkout nor pip; and the rpm's contents."""

import re
import subprocess

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import CONFIG, FAR_PF, PEER, PF
from tests.lab.image import CACHE, as_root
from tests.lab.neighbours import NIC
from tests.lab.test_upgrade import RELEASE, status_as_released
from tests.lab.vm import INSTALL, PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.shapes("clean13", "clean12")]
RELEASES = {"clean13": 13, "clean12": 12}
UPF = f"[Service]\nExecStart=workload ready /run/test/upf wait pages 2048 send {PEER} 200 sleep $NUMAPIN_DPDK_ARGS\n"


@pytest.fixture(scope="session")
def dist():
    """Building fails on any error of lintian or rpmlint."""
    subprocess.run(as_root(PROJECT / "packaging/build"), check=True)
    return PROJECT / "dist"


def contents(paths):
    """Without what the two distributions keep in different places, or make at different times."""
    own = r"/__pycache__/|\.dist-info/|/doc/numapin/(copyright|changelog.gz)|/licenses/|/lintian/"
    moved = r"^/usr/lib(64)?/python[^/]+/[a-z]+-packages|^(/usr)?/lib(?=/systemd)|zsh/[a-z-]+"
    files = {path for path in paths if not any(other.startswith(f"{path}/") for other in paths)}
    return {re.sub(moved, "", path) for path in files if not re.search(own, path)}


def test_install_upgrade_and_purge(dist, host, shape):
    (deb,) = dist.glob(f"*deb{RELEASES[shape]}_*.deb")
    (host.folder / "share/numapin.deb").write_bytes(deb.read_bytes())
    host.run("! command -v pip numapin cc clang && ! ls /usr/src/* && ! python3 -c 'import bcc'")
    neighbour, before = host.spawn("neighbour", prefix="taskset -c 2,3"), host.state()

    host.run("dpkg -i /lab/numapin.deb", timeout=600)
    host.run("systemctl is-active numapin; systemctl is-enabled numapin")
    host.assert_as_it_was(before)
    assert contents(host.run("dpkg -L numapin | grep '^/[a-z]'").out.split()) == contents(
        (dist / "rpm-contents.txt").read_text().split()
    )
    assert CONFIG in host.read("/var/lib/dpkg/info/numapin.conffiles")
    assert host.run("systemd-analyze verify numapin.service 2>&1").out == ""
    complete = """. /usr/share/bash-completion/completions/numapin
        COMP_WORDS=(numapin verify --st) COMP_CWORD=2; set +e; _shtab_numapin; echo ${COMPREPLY[@]}"""
    assert sorted(host.run(complete).out.split()) == ["--state-dir", "--strict"]
    assert {
        c["state"] for c in host.numapin("doctor")["checks"] if c["name"] in ("probes", "btf")
    } == {"ok"}

    pools = f'[pools.fronthaul]\npf = "{PF}"\n[pools.bound]\npf = "{FAR_PF}"\nbind = "vfio-pci"'
    host.run(f"echo '{pools}' >> {CONFIG}; systemctl reload numapin")
    host.write("/etc/systemd/system/test-upf.service", UPF)
    host.write(
        "/etc/numapin/workloads.d/upf.toml",
        'unit = "test-upf"\ncpus = 2\nvfs = { fronthaul = 1 }\n',
    )
    host.run("systemctl daemon-reload; systemctl start test-upf")
    host.wait_for("[ -s /run/test/upf ]")
    upf, other = (
        int(host.read("/run/test/upf")),
        host.start_placed("other", "--cpus 1 --vf bound=1"),
    )
    assert str(host.mask(neighbour)) == "2-3"
    host.connect(host.netdev("upf"))
    view = host.run(
        f"""numapin verify upf --for 5s --json 2> /run/test/progress &
        until grep -q sampling /run/test/progress; do sleep 0.2; done; kill -USR1 {upf}; wait $!""",
        timeout=300,
    ).json()
    verdicts = {check["name"]: check["verdict"] for check in view["workloads"][0]["checks"]}
    assert {verdicts[name] for name in ("partition", "allocations", "traffic", "intruders")} == {
        "ok"
    }
    assert "not measured" not in verdicts.values() and view["loader"] == "libbpf"

    placed, daemon = host.state(), host.run("systemctl show -P MainPID numapin").out
    status = host.numapin("status")
    host.run(
        """dpkg-deb -R /lab/numapin.deb /run/test/next
        sed -i 's/^Version: .*/&.1/' /run/test/next/DEBIAN/control
        dpkg-deb -Znone -b /run/test/next /run/test/next.deb; dpkg -i /run/test/next.deb""",
        timeout=600,
    )
    assert (
        host.run("systemctl is-active numapin >&2; systemctl show -P MainPID numapin").out != daemon
    )
    assert host.numapin("status") == status and host.state() == placed
    assert host.mask(upf) == host.cpus("upf") and "pools.fronthaul" in host.read(CONFIG)
    assert str(host.mask(neighbour)) == "2-3"

    everything = IdSet.parse(host.read("/sys/devices/system/cpu/online"))
    in_use = host.netdev("upf")
    assert "vfio-pci" in placed["drivers"]
    assert "is still in use" in host.run("dpkg --purge numapin 2>&1", timeout=600).out
    host.run(f"ip address del 192.0.2.1/24 dev {in_use}; ip link set {in_use} down")
    assert [host.mask(pid) for pid in (1, upf, other)] == [everything] * 3
    assert str(host.mask(neighbour)) == "2-3"
    host.run("systemctl restart test-upf; systemctl is-active test-upf; systemctl stop test-upf")
    host.run("systemctl stop 'numapin_*.slice'")  # where an old kernel had the unit run
    host.assert_as_it_was(before)
    left = "ls -d /var/lib/numapin /run/numapin /usr/lib/python3/dist-packages/numapin* /etc/numapin/* /etc/numapin/*/*"
    assert host.run(left, check=False).out.split() == [
        "/etc/numapin/workloads.d",
        "/etc/numapin/workloads.d/upf.toml",
    ]


UNINSTALL = """/usr/libexec/numapin/podman-hooks remove
cd /lab/root; find . -type f ! -path './usr/local/*' -printf '/%P\\n' | xargs rm -f
rm -rf /usr/lib/python3/dist-packages/numapin* /var/lib/numapin /run/numapin"""


@pytest.mark.shapes("lived-in")
def test_install_200_claims_and_purge_leave_a_lived_in_host_as_it_was(dist, host):
    (deb,) = dist.glob("*deb13_*.deb")
    (host.folder / "share/numapin.deb").write_bytes(deb.read_bytes())
    host.run(UNINSTALL)
    before = host.state()
    try:
        host.run("dpkg -i /lab/numapin.deb", timeout=600)
        pools = f'[pools.bound]\npf = "{NIC}"\nbind = "vfio-pci"'
        host.configure(f'[memory]\ngrow-hugepages = {{ 2Mi = "64Mi" }}\n{pools}')
        host.run("systemctl reload numapin")
        counts = host.run("churn 200 1", timeout=3000).json()
        assert counts["claims"] == 200 and counts["releases"] >= 196
        host.run("dpkg --purge numapin", timeout=600)
        host.assert_as_it_was(before)
    finally:
        host.run(f"dpkg --purge numapin; {INSTALL}", timeout=600)


@pytest.fixture
def released_deb(tmp_path):
    """Built by the release's own script, in trees of its own."""
    subprocess.run(["git", "clone", "-q", PROJECT, tmp_path], check=True)
    subprocess.run(["git", "checkout", "-q", RELEASE], check=True, cwd=tmp_path)
    cache = f"NUMAPIN_LAB_CACHE={CACHE / RELEASE}"
    subprocess.run(as_root("env", cache, tmp_path / "packaging/build"), check=True)
    (deb,) = tmp_path.glob("dist/*deb13_*.deb")
    return deb


@pytest.mark.shapes("two-node")
def test_the_deb_of_the_first_release_upgrades_under_running_workloads(dist, released_deb, host):
    (deb,) = dist.glob("*deb13_*.deb")
    (host.folder / "share/new.deb").write_bytes(deb.read_bytes())
    (host.folder / "share/old.deb").write_bytes(released_deb.read_bytes())
    versions = "$(dpkg-deb -f /lab/new.deb Version) gt $(dpkg-deb -f /lab/old.deb Version)"
    host.run(f"dpkg --compare-versions {versions}")  # or apt would see no upgrade
    host.import_image()
    host.run(UNINSTALL)
    try:
        host.run("dpkg -i /lab/old.deb", timeout=600)
        host.write("/etc/systemd/system/test-d.service", "[Service]\nExecStart=workload sleep")
        host.write("/etc/numapin/workloads.d/d.toml", 'unit = "test-d"\ncpus = 2')
        host.start_placed("run", f"--cpus 2 --vf {PF}=1")
        container = "podman run -d --network none --annotation numapin.io/cpus=1 workload /workload"
        host.run(f"systemctl daemon-reload; systemctl start test-d; {container} sleep", timeout=300)
        status, placed = host.numapin("status"), host.state()
        assert [one["state"] for one in status["workloads"]] == ["active"] * 3

        host.run("dpkg -i /lab/new.deb; systemctl is-active numapin", timeout=600)
        assert status_as_released(host, status) == status and host.state() == placed
        assert host.numapin("verify --for 0")["verdict"] == "ok"
        host.end("run")  # its launcher is still the release's
        assert len(host.run(f"{container} sleep", timeout=300).out) == 64
        assert [one["state"] for one in host.numapin("status")["workloads"]] == ["active"] * 3
    finally:
        host.remove_containers()
        host.run(f"dpkg --purge numapin; {INSTALL}", timeout=600)
