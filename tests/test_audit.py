"""What audit makes of a snapshot. The lab has the same on a real kernel."""

from numapin.model.idset import IdSet


def findings(cli, machine, check):
    return [
        f for f in cli("audit --json --from", machine.root).json["findings"] if f["check"] == check
    ]


def irq(machine, number, name, mask):
    machine.put(f"proc/irq/{number}/smp_affinity", mask).put(
        f"sys/kernel/irq/{number}/actions", name
    )


def test_isolcpus_is_read_with_its_flags_and_n(cli, machine):
    machine.times(2, cores=16).put(
        "proc/cmdline", "ro isolcpus=managed_irq,domain,4-N irqaffinity=0-15"
    )
    irq(machine, 40, "nvme0q5", "10")
    irq(machine, 41, "eth0", "f")
    overlap, unmovable = findings(cli, machine, "irqs")
    assert overlap["summary"] == "irqaffinity overlaps the isolated CPUs 4-15"
    assert (unmovable["severity"], unmovable["summary"]) == (
        "note",
        "unmovable, on pinned or isolated CPU 4: IRQ 40 (nvme0q5)",
    )


def test_masks_are_compared_as_sets(cli, machine):
    housekeeping = IdSet.parse("0-3,14-15,28-31,42-43")
    machine.times(2, cores=28).put(
        "sys/devices/system/cpu/isolated", IdSet.parse("0-55") - housekeeping
    )
    machine.put("sys/devices/virtual/workqueue/cpumask", "000c00,f000c00f")
    irq(machine, 17, "quiet", "00000c00,f000c00f")
    irq(machine, 18, "loud", "fff3ffffff3fff")
    assert findings(cli, machine, "workqueues") == []
    assert [f["summary"].rpartition(": ")[2] for f in findings(cli, machine, "irqs")] == [
        "IRQ 18 (loud)"
    ]
    machine.put("sys/devices/virtual/workqueue/cpumask", "000c00,f000c01f")
    assert "CPU 4" in findings(cli, machine, "workqueues")[0]["summary"]


def test_containers_vms_and_pods_are_found(cli, machine):
    machine.times(2).put("sys/fs/cgroup/cgroup.controllers", "cpuset").put(
        "sys/fs/cgroup/cpuset.cpus.effective", "0-7"
    )
    cgroups = {
        "machine.slice/libpod-1.scope": "1",
        r"machine.slice/machine-qemu\x2d1\x2dvm.scope": "3-4",
        "kubepods.slice/kubepods-pod1.slice/cri-containerd-2.scope": "6",
        "system.slice/cron.service": "",
    }
    for pid, (cgroup, cpus) in enumerate(cgroups.items(), 100):
        machine.put(f"proc/{pid}/status", f"Cpus_allowed_list:\t{cpus or '0-7'}")
        for file, value in (
            ("cgroup.procs", pid),
            ("cgroup.threads", pid),
            ("cpuset.cpus", cpus),
            ("cpuset.cpus.effective", cpus or "0-7"),
        ):
            machine.put(f"sys/fs/cgroup/{cgroup}/{file}", value)
    result = cli("audit --json --from", machine.root)
    assert {found["kind"]: found["cpus"] for found in result.json["pinned"]} == {
        "container": "1",
        "vm": "3-4",
        "pod": "6",
    }
    assert "span nodes 0-1" in findings(cli, machine, "span")[0]["summary"]
    assert (result.status, cli("audit --fail-on warning --from", machine.root).status) == (0, 1)


def test_what_cannot_be_read_is_unknown_never_fine(cli, machine):
    assert findings(cli, machine.node(), "cgroups")[0]["severity"] == "unknown"


def test_a_raid_controllers_queues_are_unmovable_and_rps_is_found(cli, machine):
    machine.times(2).put("sys/devices/system/cpu/isolated", "2-3").device(
        "0000:03:00.0", 0, 0x010400
    )
    for number in (40, 41, 42):
        irq(machine, number, f"megasas0-msix{number - 40}", "1" if number == 40 else "4")
        machine.put(f"sys/bus/pci/devices/0000:03:00.0/msi_irqs/{number}", "msix")
    machine.put("sys/class/net/eth0/queues/rx-0/rps_cpus", "c")
    assert [f["remedy"] for f in findings(cli, machine, "irqs")] == [
        "boot with isolcpus=managed_irq"
    ]
    assert findings(cli, machine, "rps")[0]["summary"] == "RPS of eth0 rx-0 uses CPUs 2-3"


def test_memory_that_a_policy_binds_is_not_called_unbound(cli, machine):
    machine.times(2, threads=2).put("proc/100/status", "Cpus_allowed_list:\t2")
    for file, value in {
        "cgroup.controllers": "cpuset",
        "cpuset.cpus.effective": "0-15",
        "cpuset.mems.effective": "0-1",
        "a.service/cgroup.procs": 100,
        "a.service/cgroup.threads": 100,
    }.items():
        machine.put(f"sys/fs/cgroup/{file}", value)
    for policy, severities in (("default", ["note"]), ("bind:0", []), ("bind:1", ["error"])):
        machine.put("proc/100/numa_maps", f"7f00 {policy} anon=2 N0=2")
        assert [f["severity"] for f in findings(cli, machine, "cpuset")] == severities
    assert "CPU 3, on the same core" in findings(cli, machine, "siblings")[0]["summary"]
