"""Every check has a workload that passes it and one that fails it."""

import pytest

from numapin.model.idset import IdSet
from tests.lab import demo
from tests.lab.host import CGROUPS, FAR_PF, PEER, PF

pytestmark = pytest.mark.lab
both = pytest.mark.shapes("lived-in", "debian12")
NEAR = f"--cpus 2 --near {PF}"
PACKAGES = "/usr/lib/python3/dist-packages"
OBJECT_FOLDER = f"{PACKAGES}/numapin/bpf"
PAGES, SENT, RECEIVED = 3000, 200, 150
LOAD = f"receive buffer 8 ready wait pages {PAGES} send {PEER} {SENT} ready sleep"


def hiding(*folders):
    mounts = "".join(f"mount -t tmpfs none {folder}; " for folder in folders)
    return f"unshare -m sh -c '{mounts}exec \"$@\"' -"


def load(name, pid):
    return f"""rm /run/test/{name}; kill -USR1 {pid}; until [ -s /run/test/{name} ]; do sleep 0.1; done
        ip netns exec peer workload send 192.0.2.1 {RECEIVED}"""


def cgroup(host, name):
    return CGROUPS + host.claim(name)["cgroup"]


def allow(host, name, nodes):
    return f"systemctl set-property --runtime {host.claim(name)['unit']} AllowedMemoryNodes={nodes}"


def counters(host, device, prefix=""):
    names = "{tx_packets,rx_packets}"
    return list(
        map(
            int,
            host.run(
                f"{prefix} bash -c 'cat /sys/class/net/{device}/statistics/{names}'"
            ).out.split(),
        )
    )


@pytest.mark.shapes("two-node")
@pytest.mark.slow
def test_the_demo_passes_and_then_fails(host, capsys):
    demo.story(host)
    aligned, _, misplaced = capsys.readouterr().out.partition("Now another")
    assert "current affinity list: 8,9" in aligned and "500 packets local, 0 cross-node" in aligned
    assert "upf: ok\n" in aligned and "upf: FAILED (devices, traffic)" in misplaced
    assert all(
        len(line) <= 80
        for line in (aligned + misplaced).splitlines()
        if line[:1] not in "$#" and "numapin:" not in line
    )


@both
@pytest.mark.parametrize(
    ("aligned", "loader"), [(True, "libbpf"), (False, "libbpf"), (False, "bcc")]
)
def test_probes_count_known_pages_and_packets(host, aligned, loader):
    node_cpus = host.shape.cores_per_node * host.shape.threads
    if not aligned:
        host.start_placed("filler", f"--cpus {node_cpus} --near {PF}")
    pid = host.start_placed("w", f"--cpus 2 --vf {PF}=1 --policy best-effort", LOAD)
    host.connect(host.netdev("w"))
    if not aligned:
        host.run(allow(host, "w", host.shape.nic_nodes[1]))
    report = host.verify("w", load("w", pid), loader=loader)["w"]

    pages = report["allocations"]["evidence"]
    counted, other = (pages["local_pages"], pages["remote_pages"])[:: 1 if aligned else -1]
    assert PAGES <= counted <= PAGES + 16 and other == 0  # and a few for its stack and its file
    for direction, packets in (("sent", SENT), ("read", RECEIVED)):
        flow = report.flow(direction)
        assert (flow["packets"], flow["cross_node_packets"]) == (packets, 0 if aligned else packets)
    assert (
        report.flow("sent")["bytes"] == SENT * 142
        and report.flow("received")["packets"] == RECEIVED
    )
    if aligned:
        assert report.view["verdict"] == "ok" and report.view["not_measured"] == 0, report
    else:
        assert report.failed.keys() - {"access"} >= {
            "cpuset",
            "memory",
            "allocations",
            "devices",
            "traffic",
        }
        assert IdSet.parse(report.flow("sent")["cross_node_cpus"]) <= host.cpus("w")


@pytest.mark.shapes("two-node")
def test_a_vf_in_another_namespace_whose_irq_is_remote(host):
    host.start_placed("w", f"--cpus 2 --vf {PF}=1")
    device = host.netdev("w")
    irqs = host.run(f"ls /sys/class/net/{device}/device/msi_irqs").out.split()
    host.run(
        f"ip netns add w; ip netns exec w sysctl -qw net.ipv6.conf.default.disable_ipv6=1; ip link set {device} netns w"
    )
    try:
        host.spawn("sink", "receive ready sleep", "ip netns exec w")
        host.connect(device, namespace="w")
        host.run("; ".join(f"echo 1 > /proc/irq/{irq}/smp_affinity_list" for irq in irqs))
        host.run("ip netns exec peer ping -c3 -i0.2 192.0.2.1; sleep 2.5")
        before = counters(host, device, "ip netns exec w")
        report = host.verify(
            "w", f"ip netns exec peer workload send 192.0.2.1 {RECEIVED}", seconds=2.5
        )["w"]
        after = counters(host, device, "ip netns exec w")
    finally:
        host.run(f"ip -n w link set {device} netns 1; ip netns delete w")
        host.run("; ".join(f"echo 8-15 > /proc/irq/{irq}/smp_affinity_list" for irq in irqs))
    flow = report.flow("received")
    assert flow["cross_node_packets"] == flow["packets"] == after[1] - before[1] == RECEIVED
    assert flow["cross_node_cpus"] == "1" and {str(irq) for irq in flow["cross_node_irqs"]} <= set(
        irqs
    )
    assert flow["cross_node_irqs"] and report.failed.keys() == {"traffic", "irqs"}


@pytest.mark.slow
def test_sockets_on_a_shared_nic_are_told_apart(host):
    steps = f"ready wait send {PEER} {{}} ready sleep"
    near = host.start_placed("near", f"--cpus 1 --near {FAR_PF}", steps.format(60))
    far = host.start_placed("far", f"--cpus 1 --near {PF}", steps.format(90))
    host.connect(f"{FAR_PF}v0")
    try:
        # In turn: senders that meet in a queue hand over their packets from one another's CPUs.
        turns = f"""workload send {PEER} 33; rm /run/test/near /run/test/far
            kill -USR1 {near}; until [ -s /run/test/near ]; do sleep 0.1; done
            kill -USR1 {far}; until [ -s /run/test/far ]; do sleep 0.1; done"""
        reports = host.verify(during=turns)
    finally:
        host.run(f"ip address flush {FAR_PF}v0; ip link set {FAR_PF}v0 down")
    assert [
        (r.flow("sent")["packets"], r.flow("sent")["cross_node_packets"])
        for r in (reports["near"], reports["far"])
    ] == [(60, 0), (90, 90)]
    assert not reports["near"].failed and reports["far"].failed.keys() == {"traffic"}


@pytest.mark.shapes("two-node")
@pytest.mark.parametrize("loader", ["libbpf", pytest.param("bcc", marks=pytest.mark.slow)])
def test_a_matrix_of_planted_faults(host, loader):
    host.configure('[thresholds]\nbusy-sibling = "100%"')  # they are packed two to a core
    host.run("echo 4 > /sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages")
    steps = {
        "memory": "buffer 16 ready sleep",
        "huge": "ready wait huge 8 ready sleep",
        "mask": "ready sleep",
        "quota": "ready sleep",
        "partition": "ready sleep",
        "irq": "ready sleep",
        "migrating": "buffer 16 ready wait move 0 0 move 0 1 ready sleep",
        "fine": "buffer 4 ready sleep",
    }
    pids = {
        name: host.start_placed(
            name,
            f"--cpus {1 + (name == 'mask')} --near {PF if name in ('memory', 'huge', 'migrating', 'mask') else FAR_PF}",
            s,
        )
        for name, s in steps.items()
    }
    irq = host.run(f"grep {FAR_PF}v3-rx /proc/interrupts | cut -d: -f1").out.strip()
    cpu = host.cpus("irq").first
    fired = f"awk '$1 == \"{irq}:\" {{print ${cpu + 2}}}' /proc/interrupts"
    host.verify("fine", loader=loader, seconds=0.1)  # so that no interrupt comes while bcc compiles
    host.connect(f"{FAR_PF}v0")
    try:
        host.run(f"""
            {allow(host, "memory", 0)}
            {allow(host, "huge", "0-1")}; {allow(host, "migrating", "0-1")}
            rm /run/test/huge; kill -USR1 {pids["huge"]}; until [ -s /run/test/huge ]; do sleep 0.1; done
            taskset -cp {host.cpus("mask").first} {pids["mask"]}
            systemctl set-property --runtime numapin-quota.scope CPUQuota=100%
            echo member > {cgroup(host, "partition")}/cpuset.cpus.partition
            echo {cpu} > /proc/irq/{irq}/smp_affinity_list; workload send {PEER} 5; sleep 1""")
        before = int(host.run(fired).out)
        reports = host.verify(
            during=f"""
            workload send {PEER} 300; rm /run/test/migrating; kill -USR1 {pids["migrating"]}
            timeout 2 taskset -c {host.cpus("partition")} workload spin || true
            until [ -s /run/test/migrating ]; do sleep 0.1; done""",
            loader=loader,
        )
        interrupts = int(host.run(fired).out) - before
        numastat = host.run(
            f"numastat -p {pids['memory']} | awk '/^(Heap|Stack|Private)/ {{n += $2}} END {{print n}}'"
        ).out
    finally:
        host.run(f"""ip address flush {FAR_PF}v0; ip link set {FAR_PF}v0 down; echo 0-7 > /proc/irq/{irq}/smp_affinity_list
            echo 0 > /sys/devices/system/node/node0/hugepages/hugepages-2048kB/nr_hugepages""")
    found = {name: report.failed.keys() for name, report in reports.items()}
    found["irq"] = found["irq"] - {"intruders"}  # whether 300 interrupts pass the threshold varies
    assert found == {
        "memory": {"cpuset", "memory"},
        "huge": {"cpuset", "hugepages"},
        "mask": {"threads"},
        "quota": {"quota"},
        "partition": {"partition", "intruders"},
        "irq": {"irqs"},
        "migrating": {"cpuset", "migrations", "allocations"},
        "fine": set(),
    }, {name: report.failed for name, report in reports.items()}
    assert "workload of verifier.service" in reports["partition"].failed["intruders"]
    assert f"IRQ {irq} " in reports["irq"].failed["irqs"]
    assert abs(reports["migrating"]["migrations"]["evidence"]["pages"] - 2 * 4096) < 64

    # Independent tools agree.
    (line,) = reports["mask"].view["affinities"]
    assert IdSet.parse(line["cpus"]) == host.mask(line["pid"])
    kinds = reports["memory"]["memory"]["evidence"]["bytes_by_kind"]
    assert sum(sizes.get("0", 0) for sizes in kinds.values()) / 2**20 == pytest.approx(
        float(numastat), abs=0.05
    )
    (seen,) = (
        e
        for e in reports["irq"]["intruders"]["evidence"]["intruders"]
        if e["name"].startswith(f"IRQ {irq} ")
    )
    assert interrupts >= 250 and seen["count"] == pytest.approx(
        interrupts, abs=10
    )  # the NIC also ticks outside the window


def test_an_intruder_is_named_for_the_program_that_ran(host):
    """A launcher such as taskset may sleep on the CPU before it becomes the program."""
    host.configure('[cpu]\npartition = "none"')
    host.start_placed("open", "--cpus 1")
    launcher = f"taskset -c {host.cpus('open')} sh -c 'sleep 0.1; exec workload compute 100'"
    found = host.verify("open", launcher)["open"]["intruders"]["evidence"]["intruders"]
    names = {entry["name"] for entry in found}
    assert {"workload of verifier.service", "sh of verifier.service"} <= names, found


@both
def test_a_cgroup_that_comes_and_goes_in_the_window_is_the_workloads(host):
    host.service("w", properties="-p Delegate=yes")
    host.numapin(f"place w --unit test-w.service --cpus 1 --near {PF}")
    host.run(allow(host, "w", 0))
    child = f"{cgroup(host, 'w')}/child"
    during = f"""mkdir {child}; sh -c 'echo $$ > {child}/cgroup.procs; exec workload pages {PAGES}'
        until rmdir {child}; do sleep 0.1; done"""
    report = host.verify("w", during)["w"]
    assert report["allocations"]["evidence"]["remote_pages"] >= PAGES, report
    intruders = report["intruders"]["evidence"]["intruders"]
    assert not [entry for entry in intruders if entry["name"].startswith("workload")]


def test_a_restart_in_the_window_passes_no_sampled_check(host):
    host.service("w")
    host.numapin("place w --unit test-w.service --cpus 1")
    assert host.verify("w")["w"]["migrations"]["verdict"] == "ok"
    report = host.verify("w", "systemctl restart test-w")["w"]
    for name in ("allocations", "access", "migrations", "traffic"):
        assert report[name]["verdict"] == "not measured" and "restarted" in report[name]["summary"]


@pytest.mark.shapes("two-node")
def test_piled_threads_workqueues_and_a_hog_without_a_partition(host):
    host.configure('[cpu]\npartition = "none"\nsteer-irqs = false')
    pid = host.start_placed("piled", NEAR, "threads 1 pin 8 spinners 1 ready spin")
    host.start_placed("open", f"--cpus 1 --near {FAR_PF}")
    host.service("hog", f"pin {host.cpus('open')} ready spin")
    reports = host.verify(seconds=3)
    host.run(f"kill {pid}; systemctl stop test-hog")
    assert "piled up: CPU 8" in reports["piled"].failed["threads"]
    assert (
        "workqueues" in reports["open"].failed
        and reports["open"]["partition"]["verdict"] == "not measured"
    )
    assert "test-hog.service" in reports["open"].failed["intruders"]


@pytest.mark.slow
def test_twenty_aligned_runs_raise_no_alarm(host):
    for turn in range(5):
        requests = [
            f"--cpus 2 --near {PF}",
            "--cpus 2 --memory 64Mi",
            f"--cpus 500m --near {FAR_PF}",
            "--cpus 4",
        ]
        names = [f"w{turn}{index}" for index in range(4)]
        pids = [
            host.start_placed(n, r, "buffer 8 threads 2 ready wait pages 500 compute 5 sleep")
            for n, r in zip(names, requests, strict=True)
        ]
        reports = host.verify(during=f"kill -USR1 {' '.join(map(str, pids))}", seconds=1.5)
        assert {name: reports[name].failed for name in names} == {name: {} for name in names}
        assert all(reports[name]["allocations"]["verdict"] == "ok" for name in names)
        host.clean()


def reader(host, buffers):
    """Buffer 0 is local and buffer 1 remote; the bits of `buffers` say which it reads."""
    pid = host.start_placed(
        "r",
        f"--cpus 1 --near {PF}",
        f"buffer 48 buffer 48 ready wait move 1 0 ready read {buffers}",
    )
    host.run(f"{allow(host, 'r', '0-1')}; rm /run/test/r; kill -USR1 {pid}")
    host.wait_for("[ -s /run/test/r ]")


@pytest.mark.shapes("two-node")
@pytest.mark.parametrize(
    ("buffers", "share", "verdict"),
    [(2, 1, "failed"), (1, 0, "ok"), pytest.param(3, 0.5, "failed", marks=pytest.mark.slow)],
)
def test_access_is_told_from_residency(host, buffers, share, verdict):
    reader(host, buffers)
    report = host.verify("r", seconds=4)["r"]
    access = report["access"]
    assert "memory" in report.failed
    assert (access["verdict"], access["evidence"].get("source")) == (verdict, "accessed bits"), (
        access
    )
    assert access["evidence"]["remote_share"] == pytest.approx(share, abs=0.15)
    assert host.read("/sys/kernel/mm/damon/admin/kdamonds/nr_kdamonds") == "0"


@pytest.mark.slow
def test_hint_faults_convict_an_unpinned_workload(host):
    pid = host.start_placed("u", "--memory 64Mi", "pin 1 buffer 16 ready wait pin 9 read 1")
    access = host.verify("u", f"kill -USR1 {pid}", seconds=6)["u"]["access"]
    assert (access["verdict"], access["evidence"].get("source")) == ("failed", "hint faults"), (
        access
    )


@pytest.mark.shapes("two-node")
def test_the_counter_path_with_software_events(host):
    host.start_placed("c", "--cpus 1", "ready spin")
    for period, verdict, share in ((10_000_000, "failed", 0.5), (1_000_000_000, "ok", 0.01)):
        clocks = {"on_node_load": [1, 0, 10_000_000], "on_node_load_miss": [1, 1, period]}
        access = host.verify("c", seconds=4, events=clocks)["c"]["access"]
        assert (access["verdict"], access["evidence"]["source"]) == (verdict, "node-load-misses")
        assert access["evidence"]["remote_share"] == pytest.approx(share, abs=0.2)


@pytest.mark.parametrize(
    ("prefix", "cause"),
    [
        (hiding(OBJECT_FOLDER, f"{PACKAGES}/bcc"), "built without its probes, and bcc is not"),
        (hiding("/sys/kernel/btf"), "this kernel has no BTF"),
        ("runuser -u nobody --", "eBPF needs root"),
    ],
    ids=["loaders", "btf", "permission"],
)
@pytest.mark.slow
def test_without_probes_the_static_checks_still_run(host, prefix, cause):
    host.start_placed("a", "--cpus 1")
    result = host.run(f"cd /; {prefix} numapin verify a --for 1s --json --strict", check=False)
    checks = {check["name"]: check for check in result.json()["workloads"][0]["checks"]}
    assert result.status == 1 and result.json()["verdict"] == "ok"
    assert checks["cpuset"]["verdict"] == checks["threads"]["verdict"] == "ok"
    for name in ("allocations", "traffic", "intruders"):
        assert (
            checks[name]["verdict"] == "not measured"
            and cause in checks[name]["summary"]
            and checks[name]["remedy"]
        )


@pytest.mark.slow
@pytest.mark.parametrize("loader", ["libbpf", "bcc"])
def test_a_hook_that_the_kernel_lacks_costs_one_check(host, loader):
    """bcc is not asked for: it serves because the object is gone."""
    host.start_placed("a", "--cpus 2")
    host.run(f"""cp -r {OBJECT_FOLDER} /run/test/bpf; cd /run/test/bpf
        LC_ALL=C sed -i s/mm_migrate_pages/mm_migrate_pagez/g pages.c probes.bpf
        [ {loader} = libbpf ] || rm probes.bpf""")
    view = host.run(f"""unshare -m sh -c 'mount --bind /run/test/bpf {OBJECT_FOLDER}
        numapin verify a --for 1s --json'""").json()
    checks = {check["name"]: check for check in view["workloads"][0]["checks"]}
    assert checks["migrations"]["summary"] == "this kernel takes no probe on mm_migrate_pagez"
    assert checks["intruders"]["verdict"] == "ok" and view["loader"] == loader


@pytest.mark.slow
def test_watch_reports_again_and_html_is_written(host):
    host.start_placed("a", "--cpus 1")
    lines = host.run(
        "numapin verify --watch --for 0 --json --html /run/test/a.html | head -2"
    ).out.splitlines()
    assert len(lines) == 2 and all('"verdict": "ok"' in line for line in lines)
    host.run("grep -q 'a: ok' /run/test/a.html")


@pytest.mark.shapes("two-node")
def test_audit_finds_faults_in_pins_made_by_hand_and_a_snapshot_agrees(host):
    host.service("narrow", properties="-p AllowedCPUs=0-15 -p CPUAffinity=4-5")
    host.service("quota", properties="-p AllowedCPUs=2 -p AllowedMemoryNodes=0 -p CPUQuota=100%")
    host.service(
        "remote",
        "buffer 8 ready sleep",
        "-p AllowedCPUs=8-9 -p AllowedMemoryNodes=0 -E SECRET=hunter2",
    )
    host.service("overlap", properties="-p AllowedCPUs=9-10 -p AllowedMemoryNodes=1")
    host.service("busy")
    host.start_placed("good", "--cpus 2")
    before = host.state()
    view = host.numapin("audit", status=1)
    found = {
        (f["subject"].removesuffix(".service"), f["check"]): f for f in reversed(view["findings"])
    }
    assert "masks are 4-5" in found["test-narrow", "threads"]["summary"]
    assert "100000 100000" in found["test-quota", "quota"]["summary"]
    assert "test-busy.service" in found["test-quota", "neighbours"]["summary"]
    assert (
        found["test-remote", "memory"]["severity"]
        == found["test-remote", "cpuset"]["severity"]
        == "error"
    )
    assert "CPU 9" in found["test-overlap", "overlap"]["summary"]
    assert (
        "IRQ" in found["host", "irqs"]["summary"]
        and "ksoftirqd" in found["host", "kernel threads"]["summary"]
    )
    assert ("host", "workqueues") in found and not [key for key in found if "good" in key[0]]
    assert view["findings"][0]["severity"] == "error" and all(f["remedy"] for f in view["findings"])

    host.run("numapin snapshot -o /run/test/node.tar.gz")
    host.assert_as_it_was(before)
    assert (
        host.run(
            "cd /; runuser -u nobody -- numapin audit --json --from /run/test/node.tar.gz",
            check=False,
        ).json()
        == view
    )
    assert (
        host.run(
            "zcat /run/test/node.tar.gz | grep -acE 'hunter2|/run/test/|root=/dev|/usr/local/bin'",
            check=False,
        ).out
        == "0"
    )
    topology = host.numapin("topology --from /run/test/node.tar.gz")
    assert sum(bool(d["pf"]) and d["iommu_group"] is not None for d in topology["devices"]) == 8
