#!/usr/bin/python3
"""What numapin relies on behind the seam. The same scenarios run on the simulation and on kernels.

Each gets the host, and a rig for what numapin itself never does. In a guest, this program runs
them all, and prints the traceback of each one that fails.
"""

import errno
import json
import subprocess
import time
import traceback
from pathlib import Path

from numapin.enforce import pci
from numapin.enforce.live import LiveHost
from numapin.host import cgroups, irqs, procfs
from numapin.host.links import link_of
from numapin.host.sysfs import CPUS, NODES, PCI, netdevs_of, read_machine, vfs_to_come
from numapin.model.errors import NoSuchUnit, WriteFailed
from numapin.model.idset import IdSet
from numapin.model.scheduling import Scheduling

A, B, INNER = "/test-a", "/test-b", "/test-a/inner"
TWO, PF = IdSet.parse("2-3"), "enp129s0"
PARTITION, EXCLUSIVE = "cpuset.cpus.partition", "cpuset.cpus.exclusive"
SERVICE, IN_SERVICE = "test-contract.service", "/system.slice/test-contract.service"
SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function


def write(host, cgroup, file, value):
    host.write(f"{cgroups.ROOT}{cgroup.rstrip('/')}/{file}", value)


def read(host, cgroup, file):
    return cgroups.read(cgroup, file, host.tree)


def refusal(action, *arguments):
    try:
        action(*arguments)
    except WriteFailed as error:
        return error.errno
    return None


def eventually(host, condition):
    assert host.wait_until(condition, 20)


def make(host, cgroup, cpus=""):
    for level in ("/", *cgroups.ancestors(cgroup)):
        write(host, level, "cgroup.subtree_control", "+cpuset")
    host.make_folder(cgroups.ROOT + cgroup)
    write(host, cgroup, "cpuset.cpus", cpus)


def occupy(host, rig, cgroup):
    write(host, cgroup, "cgroup.procs", pid := rig.spawn())
    return pid


def shared(host):
    return cgroups.effective("/", "cpus", host.tree)


def mask(host, pid):
    return procfs.affinity(pid, host.tree)


@scenario
def a_cpuset_confines_its_processes_and_excludes_nobody(host, rig):
    make(host, A, TWO)
    inside, outside = occupy(host, rig, A), rig.spawn()
    assert mask(host, inside) == TWO <= mask(host, outside)
    assert cgroups.of_pid(inside, host.tree) == A and cgroups.populated(A, host.tree)


@scenario
def a_list_outside_its_parents_gives_all_of_the_parents(host, rig):
    make(host, A, TWO)
    make(host, INNER, "5")
    assert (read(host, INNER, "cpuset.cpus"), cgroups.effective(INNER, "cpus", host.tree)) == (
        "5",
        TWO,
    )


@scenario
def a_populated_cgroup_can_be_neither_emptied_nor_removed(host, rig):
    make(host, A, TWO)
    write(host, A, "cpuset.mems", 0)
    pid = occupy(host, rig, A)
    for file in ("cpuset.cpus", "cpuset.mems"):
        assert refusal(write, host, A, file, "") == errno.ENOSPC
    assert refusal(host.remove_folder, cgroups.ROOT + A) == errno.EBUSY
    rig.kill(pid)
    eventually(host, lambda: not cgroups.populated(A, host.tree))
    assert refusal(write, host, A, "cpuset.cpus", "") is None


@scenario
def bad_writes_have_the_errors_that_numapin_tells_apart(host, rig):
    make(host, A)
    rig.kill(gone := rig.spawn())
    assert refusal(write, host, A, "cgroup.procs", gone) == errno.ESRCH
    assert refusal(write, host, B, "cpuset.cpus", TWO) == errno.ENOENT
    host.make_folder(cgroups.ROOT + INNER)
    assert read(host, INNER, "cpuset.cpus") is None
    assert refusal(write, host, INNER, "cpuset.cpus", TWO) == errno.ENOENT
    for level in ("/", A):
        write(host, level, "cgroup.subtree_control", "+memory")
    assert refusal(write, host, A, "cgroup.procs", rig.spawn()) == errno.EBUSY


@scenario
def a_cgroup_of_the_same_path_has_a_new_id_and_no_label(host, rig):
    make(host, A)
    first, path = cgroups.id_of(A, host.tree), cgroups.ROOT + A
    host.set_attribute(path, "trusted.numapin", "é" * 3000)
    assert host.tree.attribute(path, "trusted.numapin") == "é" * 3000
    host.remove_folder(path)
    assert cgroups.id_of(A, host.tree) == 0
    make(host, A)
    assert cgroups.id_of(A, host.tree) != first
    assert host.tree.attribute(path, "trusted.numapin") is None


@scenario
def a_partition_takes_its_cpus_from_everyone_until_it_ends(host, rig):
    everything, outside = shared(host), rig.spawn()
    for end in (
        lambda: write(host, A, PARTITION, "member"),
        lambda: host.remove_folder(cgroups.ROOT + A),
    ):
        make(host, A, TWO)
        write(host, A, PARTITION, "root")
        assert read(host, A, PARTITION) == "root"
        assert shared(host) == mask(host, outside) == everything - TWO
        end()
        eventually(host, lambda: shared(host) == mask(host, outside) == everything)


@scenario
def an_impossible_partition_is_accepted_and_reads_invalid(host, rig):
    make(host, A, TWO)
    make(host, B, "3-4")
    write(host, A, PARTITION, "root")
    assert read(host, A, PARTITION).startswith("root invalid") and shared(host) >= TWO
    write(host, B, "cpuset.cpus", "4")
    write(host, A, PARTITION, "member")
    write(host, A, PARTITION, "root")
    assert read(host, A, PARTITION) == "root"


@scenario
def a_siblings_overlapping_list_breaks_a_partition(host, rig):
    make(host, A, TWO)
    write(host, A, PARTITION, "root")
    make(host, B, "3-4")
    assert read(host, A, PARTITION).startswith("root invalid") and shared(host) >= TWO
    # Until this write, Linux 6.1 leaves the other cgroups without those CPUs.
    write(host, A, PARTITION, "member")
    assert mask(host, rig.spawn()) >= TWO


@scenario
def a_partition_below_the_top_needs_a_new_kernel_and_each_ancestors_list(host, rig):
    make(host, A)
    make(host, INNER, TWO)
    write(host, INNER, PARTITION, "root")
    assert read(host, INNER, PARTITION).startswith("root invalid")
    write(host, INNER, PARTITION, "member")
    if not cgroups.has_remote_partitions(host.tree):
        assert refusal(write, host, A, EXCLUSIVE, TWO) == errno.ENOENT
        return
    for level in (A, INNER):
        write(host, level, EXCLUSIVE, TWO)
    write(host, INNER, PARTITION, "root")
    assert read(host, INNER, PARTITION) == "root" and not TWO & shared(host)
    assert not TWO & cgroups.effective(A, "cpus", host.tree)
    make(host, B)
    assert refusal(write, host, B, EXCLUSIVE, "3") == errno.EINVAL


@scenario
def only_a_new_kernel_keeps_a_threads_own_mask_through_a_partition(host, rig):
    pid, own = rig.spawn(), IdSet.of([5])
    host.set_affinity(pid, own)
    make(host, A, TWO)
    write(host, A, PARTITION, "root")
    assert mask(host, pid) == (own if cgroups.has_remote_partitions(host.tree) else shared(host))
    before = mask(host, pid)
    host.set_affinity(pid, TWO)
    assert mask(host, pid) == before


@scenario
def an_offline_cpu_leaves_only_what_is_effective(host, rig):
    make(host, A, TWO)
    write(host, A, PARTITION, "root")
    pid = occupy(host, rig, A)
    rig.set_online(3, False)
    try:
        eventually(host, lambda: str(cgroups.effective(A, "cpus", host.tree)) == "2")
        assert (read(host, A, "cpuset.cpus"), read(host, A, PARTITION)) == ("2-3", "root")
        assert 3 in read_machine(host.tree).offline
    finally:
        rig.set_online(3, True)
    eventually(host, lambda: mask(host, pid) == TWO)


@scenario
def pages_move_on_request(host, rig):
    pid = rig.spawn()
    for away, to in ((1, 0), (0, 1)):
        host.migrate_pages(
            pid, read_machine(host.tree).memory_nodes - IdSet.of([to]), IdSet.of([to])
        )
        nodes = procfs.residency(procfs.mappings(pid, host.tree))["anonymous"]
        assert nodes.get(to, 0) >= 4 << 20 and not nodes.get(away)


@scenario
def a_scope_starts_with_its_settings_and_ends_with_its_process(host, rig):
    systemd, pid, cgroup = host.systemd, rig.spawn(), "/test.slice/test-contract.scope"
    systemd.start_around([pid], cgroup, {"cpuset.cpus": "2-3", "cpu.max": "50000 100000"}, None)
    assert (cgroups.of_pid(pid, host.tree), mask(host, pid)) == (cgroup, TWO)
    assert read(host, cgroup, "cpu.max") == "50000 100000"
    assert systemd.cgroup_of("test-contract.scope") == cgroup
    rig.kill(pid)
    eventually(host, lambda: not systemd.is_busy("test-contract.scope"))
    assert not cgroups.id_of(cgroup, host.tree) and cgroups.id_of("/test.slice", host.tree)
    systemd.stop("test.slice")
    assert not cgroups.id_of("/test.slice", host.tree)


@scenario
def a_units_properties_outlast_a_reload_and_a_restart_in_drop_ins(host, rig):
    systemd, pid, files = host.systemd, rig.start_service(SERVICE), ["cpuset.cpus", "cpu.max"]
    assert (systemd.main_pid(SERVICE), systemd.cgroup_of(SERVICE)) == (pid, IN_SERVICE)
    assert systemd.is_running(SERVICE) and systemd.settings(SERVICE, files) == dict.fromkeys(
        files, ""
    )
    systemd.set(SERVICE, {"cpuset.cpus": "2-3"})
    assert mask(host, pid) == TWO and systemd.drop_ins(SERVICE, files) == ["cpuset.cpus"]
    systemd.reload()
    assert mask(host, pid) == TWO
    first = cgroups.id_of(IN_SERVICE, host.tree)
    assert mask(host, rig.start_service(SERVICE)) == TWO
    assert cgroups.id_of(IN_SERVICE, host.tree) != first
    systemd.remove_drop_ins(SERVICE, files)
    assert not systemd.drop_ins(SERVICE, files)
    assert systemd.settings(SERVICE, files)["cpuset.cpus"] == "2-3"


@scenario
def systemd_succeeds_where_the_kernel_refuses_and_knows_what_it_has_not_loaded(host, rig):
    systemd, pid = host.systemd, rig.start_service(SERVICE)
    systemd.set(SERVICE, {"cpuset.cpus": "2-3", "cpuset.mems": "0"})
    systemd.set(SERVICE, {"cpuset.cpus": ""})
    assert mask(host, pid) == TWO and systemd.settings(SERVICE, ["cpuset.cpus"]) == {
        "cpuset.cpus": ""
    }
    systemd.set(SERVICE, {"cpuset.mems": ""})
    systemd.remove_drop_ins(SERVICE, ["cpuset.cpus", "cpuset.mems"])
    absent = "test-absent.service"
    assert not (systemd.exists(absent) or systemd.is_busy(absent) or systemd.cgroup_of(absent))
    try:
        systemd.set("test-absent.scope", {"cpuset.cpus": "2"})
    except NoSuchUnit:
        return
    raise AssertionError("a scope that is gone took a property")


@scenario
def an_interrupt_moves_unless_the_kernel_manages_it(host, rig):
    outcomes = set()
    for irq in irqs.read_irqs(host.tree):
        path = f"proc/irq/{irq.number}/smp_affinity_list"
        refused = refusal(host.write, path, "5")
        assert irqs.affinity_of(irq.number, host.tree) == (
            irq.allowed if refused else IdSet.of([5])
        )
        if not refused:
            assert refusal(host.write, path, "") == errno.EINVAL
            host.write(path, irq.allowed)
        outcomes.add(bool(refused))
    assert outcomes == {True, False}


@scenario
def an_interrupt_keeps_its_cpu_while_that_is_in_its_mask(host, rig):
    irq = irqs.read_irq(irqs.of_device(first_vf(host)[0].pci_address, host.tree)[0], host.tree)
    path = f"proc/irq/{irq.number}/smp_affinity_list"
    for cpus in ("5", "0-7"):
        host.write(path, cpus)
        assert irqs.effective(irq.number, host.tree) == IdSet.of([5])
    for cpus in (irq.effective, irq.allowed):
        host.write(path, cpus)


@scenario
def a_kernel_thread_takes_a_mask_unless_it_is_tied_to_its_cpu(host, rig):
    stats = {t: procfs.stat(t, host.tree) for t in procfs.kernel_threads(host.tree)}
    for name, can_move in (("kswapd1", True), ("ksoftirqd/8", False)):
        thread, stat = next((t, s) for t, s in stats.items() if s and s.name == name)
        before = mask(host, thread)
        host.set_affinity(thread, TWO)
        assert (mask(host, thread) == TWO) == can_move != bool(stat.flags & procfs.FIXED_MASK)
        host.set_affinity(thread, before)


@scenario
def a_thread_takes_a_policy_and_a_cpu_a_latency(host, rig):
    pid, file = rig.spawn(), f"{CPUS}/cpu2/power/pm_qos_resume_latency_us"
    assert procfs.scheduling(pid, host.tree) == Scheduling()
    host.set_scheduling(pid, Scheduling(2, 7))
    assert procfs.scheduling(pid, host.tree) == Scheduling(2, 7)
    assert refusal(host.write, file, -1) == errno.EINVAL
    for value in ("n/a", "10", "0"):
        host.write(file, value)
        assert host.tree.read(file) == value


def first_vf(host):
    machine = read_machine(host.tree)
    pf = machine.find_device(PF)
    return pf, machine.vfs_of(pf)[0]


@scenario
def a_vf_under_vfio_has_no_interface_and_a_wrong_override_binds_nothing(host, rig):
    _, vf = first_vf(host)
    at = f"{PCI}/{vf.pci_address}"
    pci.bind(host, vf.pci_address, "vfio-pci", "vfio-pci", anew=False)
    assert not netdevs_of(host.tree, vf.pci_address)
    host.write(f"{at}/driver_override", "absent")
    host.write(f"{at}/driver/unbind", vf.pci_address)
    host.write("sys/bus/pci/drivers_probe", vf.pci_address)
    assert pci.driver_of(host.tree, vf.pci_address) is None
    pci.bind(host, vf.pci_address, vf.driver, "", anew=False)
    assert netdevs_of(host.tree, vf.pci_address) == vf.netdevs
    assert pci.override_of(host.tree, vf.pci_address) == ""


@scenario
def a_vfs_mac_and_vlan_are_set_at_its_pf(host, rig):
    network = host.network
    pf = network.links()[PF]
    before = network.vfs(pf)[0]
    network.set_vf(pf, 0, "02:00:00:00:00:42", None)
    network.set_vf(pf, 0, None, 42)
    assert network.vfs(pf)[0] == ("02:00:00:00:00:42", 42)
    network.set_vf(pf, 0, *before)
    assert network.vfs(pf)[0] == before


@scenario
def an_interface_leaves_with_a_namespace_and_comes_back_down(host, rig):
    (_, vf), pid, network = first_vf(host), rig.spawn(own_network=True), host.network
    at = f"{PCI}/{vf.pci_address}"
    network.set_up(link := network.links()[vf.name], True)
    assert network.links()[vf.name].up
    network.move_to_namespace(link, pid)
    assert "net" in host.tree.names(at) and not netdevs_of(host.tree, vf.pci_address)
    assert host.tree.names(f"proc/{pid}/root/{at}/net") == [vf.name]
    rig.kill(pid)
    eventually(host, lambda: link_of(host.tree, network.links(), vf.pci_address))
    assert not link_of(host.tree, network.links(), vf.pci_address).up


@scenario
def vfs_are_made_only_from_none_and_where_the_pf_foretold(host, rig):
    pf, _ = first_vf(host)
    count = f"{PCI}/{pf.pci_address}/sriov_numvfs"
    assert refusal(host.write, count, 2) == errno.EBUSY
    host.write(count, 0)
    foretold = vfs_to_come(host.tree, pf, 4)
    pci.create_vfs(host, {pf: 4})
    made = read_machine(host.tree).vfs_of(pf)
    assert [vf[:5] for vf in made] == [vf[:5] for vf in foretold]


@scenario
def a_pool_of_hugepages_keeps_those_in_use_and_gives_no_more_than_it_has(host, rig):
    pool = f"{NODES}/node0/hugepages/hugepages-2048kB"

    def counts():
        return [int(host.tree.read(f"{pool}/{name}_hugepages")) for name in ("nr", "free")]

    host.write(f"{pool}/nr_hugepages", 6)
    pid = rig.spawn(hugepages=4)
    assert counts() == [6, 2]
    assert procfs.residency(procfs.mappings(pid, host.tree))["huge"] == {0: 8 << 20}
    host.write(f"{pool}/nr_hugepages", 0)
    assert counts() == [4, 0]
    rig.kill(pid)
    assert counts() == [0, 0]
    host.write(f"{pool}/nr_hugepages", 100_000)
    reached = counts()[0]
    host.write(f"{pool}/nr_hugepages", 0)
    assert 0 < reached < 100_000


class LiveRig:
    def __init__(self):
        self.children, self.has_service = {}, False

    def spawn(self, hugepages=0, own_network=False):
        ready = Path("/run/test/contract")
        ready.unlink(missing_ok=True)
        command = ["workload", "buffer", "4", "ready", str(ready), "sleep"]
        if hugepages:
            command = ["numactl", "-m0", "workload", "huge", str(2 * hugepages), *command[3:]]
        if own_network:
            command = [
                "unshare",
                "-nm",
                "sh",
                "-c",
                'mount -t sysfs none /sys; exec "$@"',
                "-",
                *command,
            ]
        child = subprocess.Popen(command)
        self.children[child.pid] = child
        while not ready.exists():
            assert child.poll() is None
            time.sleep(0.01)
        return child.pid

    def kill(self, pid):
        self.children[pid].kill()
        self.children.pop(pid).wait()

    def start_service(self, unit):
        if not Path(f"/run/systemd/system/{unit}").exists():
            Path(f"/run/systemd/system/{unit}").write_text("[Service]\nExecStart=workload sleep\n")
        subprocess.run(["systemctl", "restart", unit], check=True)
        self.has_service = True
        return int(subprocess.check_output(["systemctl", "show", "-P", "MainPID", unit]))

    def set_online(self, cpu, online):
        Path(f"/sys/devices/system/cpu/cpu{cpu}/online").write_text(str(int(online)))

    def clear_up(self, host):
        for pid in list(self.children):
            self.kill(pid)
        if self.has_service:
            host.systemd.set(SERVICE, {"cpuset.cpus": ""})
            host.systemd.remove_drop_ins(SERVICE, ["cpuset.cpus"])
            subprocess.run(["systemctl", "stop", SERVICE], check=True)
        for cgroup in (INNER, A, B):
            if cgroups.id_of(cgroup, host.tree):
                host.wait_until(
                    lambda c=cgroup: not refusal(host.remove_folder, cgroups.ROOT + c), 20
                )
        host.wait_until(lambda: shared(host) >= TWO, 20)


if __name__ == "__main__":
    live, failures = LiveHost(), {}
    for one in SCENARIOS:
        live_rig = LiveRig()
        masks = {thread: mask(live, thread) for thread in procfs.kernel_threads(live.tree)}
        try:
            one(live, live_rig)
        except Exception:
            failures[one.__name__] = traceback.format_exc()
        live_rig.clear_up(live)
        for thread in (t for t, cpus in masks.items() if mask(live, t) != cpus):
            live.set_affinity(thread, masks[thread])
    print(json.dumps({"ran": len(SCENARIOS), "failures": failures}))
