"""A paused guest under libvirt, inside the lab's own guest; and a scheduler's answer on a host."""

import re

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import FAR_PF, PF, Report

pytestmark = [pytest.mark.lab, pytest.mark.slow]
NODES = (IdSet.parse("0-7"), IdSet.parse("8-15"))
DOMAIN = """<domain type='qemu'>
  <name>guest</name>
  <!-- pins that came with a clone -->
  <vcpu cpuset='0'>1</vcpu>
  <cputune><vcpupin vcpu='0' cpuset='0'/></cputune>
  <os><type arch='x86_64' machine='q35'>hvm</type></os>
  <memoryBacking><allocation mode='immediate'/></memoryBacking>
  <devices><controller type='usb' model='none'/><memballoon model='none'/></devices>
</domain>"""
TWO_CELLS = "--spec hw:numa_nodes=2,hw:cpu_policy=dedicated,hw:emulator_threads_policy=isolate"
PID_FILE = "/run/libvirt/qemu/guest.pid"
PAGES = "/sys/devices/system/node/node*/hugepages/hugepages-2048kB/nr_hugepages"


@pytest.fixture
def libvirt(host):
    host.write("/run/test/base.xml", DOMAIN)
    host.run("systemctl start libvirtd virtlogd.socket")
    yield host
    host.run("virsh destroy guest; systemctl stop libvirtd", check=False)


def start(host):
    host.run(
        """numapin env vm1 --format libvirt --merge /run/test/base.xml > /run/test/vm.xml
        virsh create --validate --paused /run/test/vm.xml""",
        timeout=600,
    )


def vcpu_thread(host, vcpu):
    return host.read(f"/sys/fs/cgroup/machine.slice/*guest.scope/libvirt/vcpu{vcpu}/cgroup.threads")


def failures(host):
    return Report(host.numapin("verify --domain guest --for 0", status=1)["workloads"][0]).failed


def test_a_two_cell_guest_passes_and_fails_once_a_vcpu_is_moved(libvirt):
    host = libvirt
    host.configure('[memory]\ngrow-hugepages = { 2Mi = "256Mi" }\n')
    host.run("systemctl start numapin")
    before = host.state()
    request = f"--cpus 8 --memory 128Mi {TWO_CELLS} --spec hw:mem_page_size=2MB --vf {PF}=1"
    placed = host.numapin(f"place vm1 {request}")
    assert len(IdSet.parse(placed["cpus"])) == 9 and [c["node"] for c in placed["cells"]] == [0, 1]
    assert host.read(PAGES).split() == ["32", "32"]
    host.run(
        "numapin env vm1 --format libvirt > /run/test/bare.xml; virt-xml-validate /run/test/bare.xml"
    )
    start(host)
    host.run("virt-xml-validate /run/test/vm.xml")
    host.wait_for("grep -q '\"active\"' /run/numapin/claims/vm1.json")
    assert not host.mask(1) & host.cpus("vm1")
    assert [host.mask(vcpu_thread(host, vcpu)) <= NODES[vcpu // 4] for vcpu in (0, 7)] == [True] * 2

    report = host.verify("vm1")["vm1"]
    assert report.failed == {}
    checks = ("vcpus", "cells", "partition", "hugepages", "devices", "intruders")
    assert {report[name]["verdict"] for name in checks} == {"ok"}
    other = placed["cells"][1]["pins"][0]["cpu"]
    host.run(f"virsh emulatorpin guest {other}")
    assert f"may use {other}, not only {placed['emulator_cpus']}" in failures(host)["vcpus"]
    host.run(f"virsh emulatorpin guest {placed['emulator_cpus']}; virsh vcpupin guest 1 {other}")
    failed = failures(host)
    assert failed.keys() == {"vcpus"} and failed["vcpus"].startswith("vCPU 1 of cell 0")

    host.run("virsh destroy guest")
    host.wait_for("grep -q '\"idle\"' /run/numapin/claims/vm1.json")
    assert host.read(PAGES).split() == ["32", "32"] and len(host.mask(1)) == 16
    host.numapin("release vm1")
    assert host.read(PAGES).split() == ["0", "0"]
    host.assert_as_it_was(before)


def test_a_mixed_guest_with_no_daemon_and_a_cell_on_the_wrong_node(libvirt):
    host = libvirt
    spec = "--spec hw:numa_nodes=2,hw:cpu_policy=mixed,hw:cpu_dedicated_mask=1,3"
    assert "only a VM" in host.run(f"numapin run --cpus 4 {spec} -- true", check=False).err
    host.numapin(f"place vm1 --cpus 4 --memory 64Mi {spec}")
    start(host)

    def verdicts(status):
        checks = host.numapin("verify vm1 --for 0", status)["workloads"][0]["checks"]
        return [c["verdict"] for c in checks if c["name"] in ("vcpus", "cells", "partition")]

    assert verdicts(1) == ["ok", "ok", "not measured"]  # 1: IRQs are not steered yet
    assert "cannot be a partition" in host.numapin("place vm1 --domain guest")["warnings"][0]
    assert host.numapin("place vm1 --domain guest")["changed"] is False
    assert verdicts(0) == ["ok", "ok", "ok"]  # the other cgroups are narrowed
    floating, dedicated = (host.mask(vcpu_thread(host, vcpu)) for vcpu in (0, 1))
    assert len(dedicated) == 1 and floating == IdSet.parse("0-5") - dedicated  # neighbours pin 6-7
    host.configure('[cpu]\npartition = "none"\n')  # so that only our own list keeps it off these
    host.start_placed("neighbour", f"--cpus 2 --near {FAR_PF}")
    assert not host.mask(vcpu_thread(host, 0)) & host.cpus("neighbour")
    host.end("neighbour")

    host.run(f"migratepages $(cat {PID_FILE}) 1 0")
    assert re.fullmatch(r"cell 1 has \S+ off its node 1", failures(host)["cells"])
    host.run(
        """virsh destroy guest
        sed -i 's/cellid="1" mode="strict" nodeset="1"/cellid="1" mode="strict" nodeset="0"/' /run/test/vm.xml
        virsh create --paused /run/test/vm.xml""",
        timeout=300,
    )
    assert verdicts(1)[:2] == ["ok", "failed"]


def test_a_host_assigns_inside_its_allocation_or_refuses(host):
    request = f"--cpus 2 --memory 64Mi --vf {PF}=1 --anti-affinity upfs"

    def schedule(name, flags, source="export.json", status=0):
        command = f"numapin schedule --json /run/test/{source} --name {name} {flags}"
        result = host.run(f"{command} > /run/test/{name}.json", check=False)
        assert result.status == status, result
        return host.run(f"cat /run/test/{name}.json").json()

    host.run("numapin export > /run/test/export.json")
    chosen = schedule("a", request)["chosen"]
    schedule("b", f"--cpus 2 --near {FAR_PF}")
    command = f"place a --pid {host.spawn('a')} {request} --allocation /run/test/a.json"
    placed = host.numapin(command)
    assert [placed[key] == chosen["placement"][key] for key in ("cpus", "devices")] == [True] * 2
    assert host.numapin(command)["changed"] is False
    late = f"numapin run --name b --cpus 2 --near {FAR_PF} --allocation /run/test/b.json -- workload mask"
    stale = host.run(late, check=False)
    assert stale.status == 1 and "has changed since it was exported" in stale.err

    host.run("numapin snapshot -o /run/test/lab.tgz")
    (out,) = schedule("c", request, "lab.tgz", status=1)["filters"][0]["out"]
    assert out == {"host": "lab", "reason": "it has a of upfs"}
    promised = schedule("b", f"--cpus 2 --near {FAR_PF}", "lab.tgz")["chosen"]["placement"]["cpus"]
    assert IdSet.parse(host.run(late).out) == IdSet.parse(promised)
