"""Stand-in GPUs under PCIe switches, their ranks, and a node of slow memory."""

import re
from textwrap import dedent

import pytest

from numapin.model.idset import IdSet
from tests.lab.vm import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.shapes("gpus")]

CONFIG = """[memory]
weights = { normal = 3, slow = 1 }
[pools.gpu]
class = "03"
[pools.vf]
driver = "igbvf"
"""
WEIGHTS = "/sys/kernel/mm/mempolicy/weighted_interleave/node*"


@pytest.fixture
def server(host):
    """With a VF for each GPU."""
    files = "/sys/bus/pci/drivers/igb/*/sriov_numvfs"
    host.run(f"""until [ $(ls {files} | wc -l) = 4 ]; do sleep 1; done
        for file in {files}; do echo {host.shape.gpus_per_switch} > $file; done; udevadm settle""")
    host.configure(CONFIG)
    return host


def switch_of(host, address):
    return host.run(f"readlink /sys/bus/pci/devices/{address}").out.split("/")[-3]


def test_two_workloads_each_get_a_pair_under_one_switch(server):
    gpu, *_ = (
        d["pci_address"] for d in server.numapin("topology")["devices"] if d["class"][:2] == "03"
    )
    print(server.run("numapin topology").out)
    server.start_placed(
        "first", f"--cpus 1 --device gpu=1 --near {gpu}"
    )  # so that no order pairs them
    for name in ("a", "b"):
        server.start_placed(name, "--cpus 1 --device gpu=1 --vf vf=1")
        devices = server.claim(name)["placement"]["devices"]
        assert (
            len(devices) == 2 and len({switch_of(server, d["pci_address"]) for d in devices}) == 1
        )
    server.run("numapin snapshot -o /run/test/s.tgz")
    paths = [
        [d["pcie_path"] for d in server.numapin(f"topology {f}")["devices"]]
        for f in ("", "--from /run/test/s.tgz")
    ]
    assert paths[0] == paths[1]


def test_mpirun_starts_four_ranks_and_the_one_with_remote_memory_fails(server):
    server.write(
        "/run/test/worker",
        "exec workload mask buffer 16 ready /run/test/rank$NUMAPIN_RANK sleep > /run/test/mask$NUMAPIN_RANK",
    )
    request = "--cpus 4 --device gpu=4 --vf vf=4 --policy best-effort --option distribute-cpus-across-numa"
    mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none -np 4"
    server.run(
        f"""HOME=/root numapin run --name job {request} -- {mpirun} numapin exec job -- sh /run/test/worker > /run/test/log 2>&1 &
        until [ $(cat /run/test/rank? 2>/dev/null | wc -l) = 4 ]; do kill -0 $! || {{ cat /run/test/log; exit 1; }}; sleep 1; done""",
        timeout=300,
    )
    ranks = server.claim("job")["placement"]["ranks"]
    assert [server.read(f"/run/test/mask{n}") for n in range(4)] == [rank["cpus"] for rank in ranks]
    assert [IdSet.parse(rank["cpus"]).first // 4 for rank in ranks] == [0, 0, 1, 1]
    assert all(
        switch_of(server, rank["device"]) == switch_of(server, rank["nic"]) for rank in ranks
    )

    def verdicts():
        report = server.verify("job", seconds=0)["job"]
        return [report[f"rank {n}"]["verdict"] for n in range(4)], report

    passed, report = verdicts()
    assert passed == ["ok"] * 4 and report.view["verdict"] == "ok", report
    server.run("migratepages $(cat /run/test/rank2) 1 0")
    assert verdicts()[0] == ["ok", "ok", "failed", "ok"]

    assert "bound to their ranks" in server.numapin("update job --cpus 6", status=1)["error"]
    stray = (
        f"env -i taskset -c {ranks[3]['cpus']} /usr/local/bin/workload ready /run/test/stray sleep"
    )
    server.run(f"numapin exec job --rank 0 -- sh -c '{stray}; true' >/dev/null 2>&1 &")
    server.wait_for("[ -s /run/test/stray ]")
    assert verdicts()[0] == ["failed", "ok", "failed", "ok"]


# What the how-to says of a real server, and what stands for it here.
STAND_INS = {
    'vendor = "10de"': 'vendor = "1234"',
    'vendor = "15b3"': 'driver = "igbvf"',
    "cpus = 16": "cpus = 8",
    "256Gi": "512Mi",
    "sudo ": "",
    "mpirun --bind": "mpirun --allow-run-as-root --oversubscribe --bind",
    "./worker &": "sh worker > log 2>&1 &",
}


@pytest.mark.shapes("eight-gpus")
def test_the_how_to_takes_eight_gpus_to_a_passing_report(server):
    page = (PROJECT / "docs/how-to/gpus.md").read_text()
    for real, stand_in in STAND_INS.items():
        assert real in page
        page = page.replace(real, stand_in)
    pools, request, commands = map(dedent, re.findall(r"(?s)```\w+\n(.*?)```", page))
    start, verify = commands.strip().splitlines()
    assert "PIX" in server.run("numapin topology").out
    server.configure(pools)
    server.write("/run/test/train.toml", request)
    server.write("/run/test/worker", "exec workload buffer 16 ready rank$NUMAPIN_RANK sleep")
    server.run(
        f"""cd /run/test; export HOME=/root; numapin plan -f train.toml
        {start}
        until [ $(cat rank? 2>/dev/null | wc -l) = 8 ]; do kill -0 $! || {{ cat log; exit 1; }}; sleep 1; done""",
        timeout=500,
    )
    ranks = server.claim("train")["placement"]["ranks"]
    assert all(switch_of(server, one["device"]) == switch_of(server, one["nic"]) for one in ranks)
    (report,) = server.run(f"{verify} --json", timeout=300).json()["workloads"]
    verdicts = {check["name"]: check["verdict"] for check in report["checks"]}
    assert [report["verdict"], *(verdicts[f"rank {n}"] for n in range(8))] == ["ok"] * 9


def test_a_shrink_takes_no_gpus_last_cpu(server):
    request = "--cpus 4 --device gpu=4 --option distribute-cpus-across-numa"
    server.start_placed("job", request)
    assert "would have no CPU" in server.numapin("update job --cpus 1", status=1)["error"]
    assert server.numapin("update job --cpus 5")["changed"]


def megabytes(host, pid):
    """Of its largest mapping, by node."""
    lines = (
        dict(re.findall(r"N(\d)=(\d+)", line))
        for line in host.read(f"/proc/{pid}/numa_maps").splitlines()
    )
    largest = max(lines, key=lambda pages: sum(map(int, pages.values())))
    return {int(node): round(int(pages) / 256) for node, pages in largest.items()}


def test_slow_memory_goes_to_those_that_ask_in_the_hosts_shares(server):
    slow = server.numapin("topology")["nodes"][2]
    assert (slow["tier"], slow["latency_ns"], slow["initiators"]) == ("slow", 300, "1")
    steps, before = "buffer 64 ready sleep", server.read(WEIGHTS)
    asked = server.start_placed("slow", "--cpus 1 --memory 128Mi --memory-tier slow", steps)
    weighted = server.start_placed(
        "weighted", "--cpus 1 --memory 128Mi --memory-tier slow --memory-policy weighted", steps
    )
    plain = server.start_placed("plain", "--cpus 500m", steps)
    assert (megabytes(server, asked), megabytes(server, weighted)) == ({2: 64}, {1: 48, 2: 16})
    assert "Mems_allowed_list:\t0-1\n" in server.read(
        f"/proc/{plain}/status"
    ) and 2 not in megabytes(server, plain)
    reports = server.verify(seconds=0)
    assert [reports[name]["memory"]["verdict"] for name in ("slow", "weighted")] == ["ok"] * 2
    assert reports["weighted"]["shares"]["verdict"] == "ok"
    assert server.verify_pid(asked, seconds=0)["memory"]["verdict"] == "ok"
    assert not [one for one in server.numapin("audit")["findings"] if one["severity"] == "error"]
    refusal = server.numapin("update weighted --memory-policy interleave", status=1)
    assert "only a process that starts" in refusal["error"]
    server.run(f"migratepages {weighted} 1 2")
    assert server.verify("weighted", seconds=0)["weighted"].failed.keys() == {"shares"}
    server.end("weighted")
    assert server.read(WEIGHTS) == before


def test_slow_is_told_from_remote_and_demotion_is_named(server):
    pid = server.service("cold", "buffer 64 ready sleep", "-p CPUAffinity=5")
    by_hand = server.spawn("bound", "buffer 16 ready sleep", "numactl -m 2 -C 6")
    assert "slow" in server.verify_pid(by_hand, seconds=0).failed["memory"]
    demotion = "/sys/kernel/mm/numa/demotion_enabled"
    server.run(
        f"""echo true > {demotion}; sysctl -q vm.zone_reclaim_mode=0
        numactl -m 1 workload buffer 900 || true; echo false > {demotion}""",
        timeout=300,
    )
    check = server.verify_pid(pid, seconds=0)["memory"]
    assert check["verdict"] == "failed" and "demoted" in check["summary"], (
        check,
        megabytes(server, pid),
    )
    assert check["evidence"]["slow_bytes"] > 8 << 20 > check["evidence"]["remote_bytes"]
