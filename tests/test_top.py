"""What top works out from the counters, and that it fits a small screen."""

from types import SimpleNamespace

from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.model.idset import IdSet
from numapin.reports import top
from numapin.verify import glance
from numapin.verify.totals import HostTotals


def test_34_nodes_fit_80_columns_and_leave_room_for_workloads(machine):
    machine.times(34, cores=4, threads=2, memory=512 << 30)
    hardware = read_machine(Folder(str(machine.root)))
    tenant = glance.Tenant("x" * 128, "releasing", "/x", IdSet.of(range(0, 272, 2)))
    found = glance.Glance(
        hardware,
        2,
        dict.fromkeys(hardware.cpus, 1.0),
        dict.fromkeys(hardware.memory_nodes, 1023 << 20),
        IdSet.of([33]),
        (),
        [glance.Row(tenant, 1234.5, 1023 << 20, 1.0, 999_999, 1.0)],
    )
    lines = [*top.host_lines(found), *top.workload_lines(found)]
    assert max(map(len, lines)) <= 80 and len(lines) <= 13 and "33d" in "".join(lines)


def test_loads_intruders_and_far_packets_come_from_two_looks(machine, monkeypatch):
    machine.times(2, cores=4, threads=1, memory=8 << 30).nic("near", 1, 0).nic("far", 2, 1)
    tree = Folder(str(machine.root))
    hardware = read_machine(tree)
    near, far = (hardware.find_device(name).pci_address for name in ("near", "far"))
    machine.put(f"sys/bus/pci/devices/{near}/msi_irqs/30", "msix")
    cpus = hardware.nodes[0].cpus
    one = glance.Tenant("w", "active", "/w", cpus, True, (near, far))
    monkeypatch.setattr(glance, "tenants", lambda _: [one, glance.Tenant("quiet", "other", "/q")])
    packets, away = {(near, "sent"): 400, (far, "received"): 60}, hardware.nodes[1].cpus.first
    looks = [
        HostTotals(0, dict.fromkeys(hardware.cpus, 0), {}, dict.fromkeys(packets, 0), 0),
        HostTotals(
            2, dict.fromkeys(hardware.cpus, 1), {(30, cpus.first): 3, (30, away): 1}, packets, 0
        ),
    ]
    monkeypatch.setattr(glance.totals, "of_host", lambda *_: looks.pop(0))
    for cgroup in "wq":
        machine.put(f"sys/fs/cgroup/{cgroup}/cpu.stat", "usage_usec 0")
    machine.put("sys/fs/cgroup/w/memory.numa_stat", "anon N0=3000 N1=1000\nfile N0=0 N1=9999")
    view = SimpleNamespace(host=SimpleNamespace(tree=tree), machine=hardware, drained=IdSet())
    watch = glance.Watch(view)
    machine.put("sys/fs/cgroup/w/cpu.stat", "usage_usec 2000000")
    assert watch.glance().rows == [glance.Row(one, 1, 4000, 0.25, 200 / 4 + 30, 0.25)]
