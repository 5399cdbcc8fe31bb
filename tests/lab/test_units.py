"""Declared and adopted units, and what others have pinned."""

import json

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import CGROUPS, PF

pytestmark = [pytest.mark.lab, pytest.mark.shapes("lived-in", "debian12")]
only_13 = pytest.mark.shapes("lived-in")
clean = pytest.mark.shapes("two-node")

UNIT = """[Service]
ExecStart=sh -c 'echo $(workload mask) $NUMAPIN_CPUS $NUMAPIN_VFS > /run/%N.first; exec workload sleep'
User=root
[Install]
WantedBy=multi-user.target
"""
REQUEST = (
    'name = "upf"\nunit = "test-upf.service"\ncpus = 2\nmemory = "128Mi"\nvfs = { fronthaul = 1 }\n'
)
POOL = f'[pools.fronthaul]\npf = "{PF}"\ncreate-vfs = 4\n'


def declare(host, name, request):
    host.write(f"/etc/systemd/system/test-{name}.service", UNIT)
    host.write(f"/etc/numapin/workloads.d/{name}.toml", request)


def first_sight(host, name):
    """The mask at the unit's first instruction, which its environment must agree with."""
    host.run(f"""until [ -s /run/test-{name}.first ]; do
        if systemctl -q is-failed test-{name}; then journalctl -b -u test-{name} -u numapin; exit 1; fi; sleep 0.3; done""")
    mask, listed, *vfs = host.run(
        f"cat /run/test-{name}.first; rm /run/test-{name}.first"
    ).out.split()
    assert IdSet.parse(mask) == IdSet.parse(listed)
    return IdSet.parse(mask), vfs


def assert_in_force(host, name, cpus):
    assert host.mask(f"$(systemctl show -P MainPID test-{name})") == cpus
    assert not cpus & IdSet.parse(host.read(f"{CGROUPS}/cpuset.cpus.effective"))


@pytest.mark.slow
@pytest.mark.shapes("two-node", "debian12")
def test_one_request_file_survives_reload_restarts_and_a_reboot(host):
    host.configure(POOL)
    declare(host, "upf", REQUEST)
    host.run("systemctl enable -q test-upf numapin; systemctl start test-upf")
    grant = cpus, (vf,) = first_sight(host, "upf")
    node = host.read(f"/sys/bus/pci/devices/{vf}/numa_node")
    assert cpus <= IdSet.parse(host.read(f"/sys/devices/system/node/node{node}/cpulist"))

    host.run("systemctl daemon-reload")
    assert_in_force(host, "upf", cpus)
    host.run("systemctl start numapin; systemctl restart test-upf")
    assert first_sight(host, "upf") == grant
    host.run("systemctl restart numapin")
    assert_in_force(host, "upf", cpus)

    # While it is stopped, nobody else gets its CPUs.
    host.run("systemctl stop test-upf")
    host.wait_for("grep -q '\"idle\"' /run/numapin/claims/upf.json")
    assert not cpus & IdSet.parse(
        host.run(f"numapin run --cpus 2 --near {PF} -- workload mask").out
    )

    host.reboot()  # which also takes the VFs away, for the config to make again
    try:
        assert first_sight(host, "upf") == grant
        assert_in_force(host, "upf", cpus)
        assert host.api("GET", "/v1/workloads/upf")[1]["workloads"][0]["state"] == "active"
    finally:
        host.run("systemctl disable -q test-upf numapin")
        host.clean()
        # igb does not answer VFs that were made while it was down, as at a boot.
        host.run(f"echo 0 > /sys/class/net/{PF}/device/sriov_numvfs")
        host.prepare()


@pytest.mark.slow
@only_13
def test_a_changed_or_removed_file_takes_effect_at_the_next_start(host):
    declare(host, "u", 'unit = "test-u"\ncpus = 1')
    host.run("systemctl daemon-reload; systemctl start test-u")
    assert len(first_sight(host, "u")[0]) == 1
    declare(host, "u", 'name = "renamed"\nunit = "test-u"\ncpus = 3')
    host.run("systemctl restart test-u")
    assert len(first_sight(host, "u")[0]) == 3
    host.run("rm /etc/numapin/workloads.d/u.toml; systemctl restart test-u")
    assert host.mask("$(systemctl show -P MainPID test-u)") == host.mask(1) == IdSet.parse("0-15")
    assert host.run("ls /run/numapin/claims").out == ""


@only_13
def test_a_refused_or_misspelt_unit_does_not_start_and_logins_are_never_gated(host):
    declare(host, "big", 'unit = "test-big"\ncpus = 64')
    declare(host, "typo", 'unit = "test-typo"\ncpu = 2')
    host.write("/etc/numapin/workloads.d/ssh.toml", 'unit = "systemd-logind"\ncpus = 64')
    host.run("systemctl daemon-reload")
    for name, reason in (("big", "needs 64 CPUs"), ("typo", "typo.toml:2: cpu: unknown key")):
        assert host.run(f"systemctl start test-{name}", check=False).status != 0
        host.run(f"[ ! -e /run/test-{name}.first ]")
        host.wait_for(f"journalctl -u test-{name} | grep -q '{reason}'")
    host.run("systemctl restart systemd-logind")
    assert len(host.numapin("config check", status=2)["errors"]) == 2


def test_an_adopted_unit_is_wide_again_after_release(host):
    pid = host.service("a", "buffer 8 move 0 0 ready sleep", "-p CPUQuota=50%")
    other = host.service("b")
    everything, cgroup = host.mask(pid), f"{CGROUPS}/system.slice/test-a.service"
    assert "use --unit" in host.numapin(f"place a --pid {pid} --cpus 1", status=2)["hint"]
    placed = host.numapin(f"place a --unit test-a --cpus 2 --near {PF}")
    cpus = IdSet.parse(placed["cpus"])
    assert f"N{placed['mems']}=2048 " in host.read(f"/proc/{pid}/numa_maps")
    host.run(f"! grep -qs '^[0-9]' {cgroup}/cpu.max")
    host.run("systemctl daemon-reload")
    assert host.mask(pid) == cpus
    assert placed["fence"] == ("partition" if host.shape.has_remote_partitions else "narrowing")
    assert not host.mask(other) & cpus

    # A sibling's cpuset keeps the controller on, so that the released list cannot just vanish.
    host.numapin("place b --unit test-b --cpus 1")
    host.numapin("release a")
    assert host.mask(pid) == everything - host.cpus("b")
    assert host.read(f"{cgroup}/cpu.max") == "50000 100000"
    assert host.read(f"{cgroup}/cpuset.mems.effective") == host.read(
        f"{CGROUPS}/cpuset.mems.effective"
    )
    # That list must neither look pinned by hand nor break the next partition beside it.
    host.service("c")
    assert host.numapin(f"place c --unit test-c --cpus 2 --near {PF}")["cpus"] == str(cpus)
    assert not host.mask(pid) & cpus
    host.run("numapin release b; numapin release c")
    assert host.mask(pid) == everything
    assert host.run("find /run/systemd -path '*/system.control/*' -type f").out == ""


def test_a_plain_cgroup_is_adopted_directly(host):
    host.run(f"mkdir {CGROUPS}/test-plain")
    pid, neighbour = host.spawn("p"), host.spawn("neighbour", prefix="taskset -c 2,3")
    everything = host.mask(pid)
    host.run(f"echo {pid} > {CGROUPS}/test-plain/cgroup.procs")
    placed = host.numapin(f"place p --cgroup {CGROUPS}/test-plain --cpus 2")
    assert placed["partition"] == "root" and host.mask(pid) == IdSet.parse(placed["cpus"])
    assert "overlaps" in host.numapin("place q --cgroup /test-plain --cpus 1", status=1)["error"]
    host.run("systemctl daemon-reload")
    assert host.mask(pid) == IdSet.parse(placed["cpus"])
    host.run("numapin release p; systemctl daemon-reload; ! ls -d /sys/fs/cgroup/numapin_keep*")
    assert host.mask(pid) == everything == host.mask(1) and str(host.mask(neighbour)) == "2-3"


@clean
def test_nothing_that_others_manage_is_granted(host):
    by_cpuset = host.service("cpuset", properties="-p AllowedCPUs=8-9")
    by_mask = host.service("mask", properties="-p CPUAffinity=10-11")
    state = {"policyName": "static", "defaultCpuSet": "1-6", "entries": {"uid": {"app": "7"}}}
    host.write("/var/lib/kubelet/cpu_manager_state", json.dumps(state))
    refusal = host.numapin("plan --cpus 5", status=1)["workloads"][0]
    holders = " ".join(name for one in refusal["shortages"] for name in one["held_by"])
    assert all(name in holders for name in ("kubelet", "test-cpuset", "test-mask"))
    assert host.run("numapin run --cpus 4 -- workload mask").out == "12,13,14,15"
    assert (str(host.mask(by_cpuset)), str(host.mask(by_mask))) == ("8-9", "10-11")
    doctor = host.numapin("doctor")["checks"]
    assert sum(check["name"] == "others" and "CPU" in check["summary"] for check in doctor) == 3


@clean
def test_a_tuned_host_that_confines_its_services_works_as_it_is(host):
    host.run("systemctl set-property --runtime user.slice AllowedCPUs=0-1")
    host.run("systemd-run -q --unit test-u --slice user.slice sleep 1000; taskset -cp 0-1 1")
    try:
        host.configure('[cpu]\nreserved = "0-1"\npartition = "isolated"')
        declare(host, "t", 'unit = "test-t"\ncpus = 2')
        host.run("systemctl daemon-reload; systemctl start test-t")
        assert first_sight(host, "t")[0] == IdSet.parse("2-3")
        assert host.read(f"{CGROUPS}/cpuset.cpus.isolated") == "2-3"
        assert str(host.mask(1)) == "0-1"
    finally:
        host.run(
            "taskset -cp 0-63 1; systemctl stop test-u; systemctl set-property --runtime user.slice AllowedCPUs="
        )
        host.run("rm -r /run/systemd/system.control/user.slice.d")


@pytest.mark.shapes("debian12")
def test_a_neighbours_pin_outlasts_a_declared_unit_on_a_kernel_that_forgets_masks(host):
    neighbour = host.spawn("neighbour", prefix="taskset -c 2,3")
    declare(host, "u", 'unit = "test-u"\ncpus = 2')
    steps = (
        "systemctl daemon-reload; systemctl start test-u",
        "systemctl daemon-reload",
        "numapin release --all",
        "rm /etc/numapin/workloads.d/u.toml; systemctl daemon-reload",
        "systemctl restart test-u",
        "systemctl stop test-u 'numapin_*.slice'",
    )
    masks = {}
    for step in steps:
        host.run(step)
        masks[step] = str(host.mask(neighbour))
        host.run(f"taskset -cp 2,3 {neighbour}")
    assert masks == dict.fromkeys(steps, "2-3")
