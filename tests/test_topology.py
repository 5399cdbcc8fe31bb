import io
import re
import tarfile
from pathlib import Path

import pytest

from numapin.host.tree import LIVE
from numapin.model.idset import IdSet


@pytest.mark.slow
def test_every_archive_has_its_readmes_counts_and_takes_a_small_request(cli, shared):
    rows = re.findall(
        r"(?m)^\| (\S+) \| (\d+|none) \| (\d+) \| (\d+) \|",
        (shared / "machines/README.md").read_text(),
    )
    assert len(rows) == len(list(shared.glob("machines/*.tar.bz2"))) > 0
    for name, nodes, cpus, cores in rows:
        archive = shared / f"machines/{name}.tar.bz2"
        view = cli("topology --json --from", archive).json
        counts = len(view["nodes"]), len(IdSet.parse(view["cpus"])), len(view["cores"])
        assert counts == (1 if nodes == "none" else int(nodes), int(cpus), int(cores)), name
        assert max(map(len, cli("topology --from", archive).out.splitlines())) <= 80
        placed = cli("plan --json --cpus 1 --memory 64Mi --from", archive).first
        (home,) = (
            node for node in view["nodes"] if int(placed["cpus"]) in IdSet.parse(node["cpus"])
        )
        assert placed["preferred"] and placed["mems"] == str(home["id"])


def test_oddities_of_real_machines(cli, shared):
    def view(name):
        return cli("topology --json --from", next(shared.glob(f"machines/{name}*"))).json

    gpus = view("nvidiagpu")
    assert [node["kind"] for node in gpus["nodes"]] == ["ram"] * 2 + ["gpu"] * 6
    assert gpus["nodes"][0]["cpus"] == "0-15"
    assert [node["id"] for node in view("48amd64")["nodes"]] == [0, 1, 2, 33, 34, 45, 72, 73]
    assert [node["kind"] for node in view("fakehetero")["nodes"]].count("far") == 4
    nodes = {
        name: device["node"]
        for device in view("40intel64")["devices"]
        for name in device["netdevs"]
    }
    assert (nodes["eth0"], nodes["ib0"]) == (None, 2)
    assert "10000:00:04.0" in [device["pci_address"] for device in view("2pa-pci")["devices"]]
    assert [core["kind"] for core in view("20em64t")["cores"]] == [0] * 6 + [1] * 8


def test_an_archive_its_folder_and_a_snapshot_of_it_read_alike(cli, shared, tmp_path):
    archive = next(shared.glob("machines/32intel64*"))
    with tarfile.open(archive) as tar:
        tar.extraction_filter = lambda member, _: member
        tar.extractall(tmp_path / "unpacked")
    cli("snapshot --from", archive, "-o", tmp_path / "ours.tar.gz")
    views = [
        cli("topology --json --from", path).json
        for path in (archive, tmp_path / "unpacked", tmp_path / "ours.tar.gz")
    ]
    assert views[0] == views[1] == views[2] and views[0]["devices"]


def test_vfs_belong_to_their_pf(cli, machine):
    machine.times(2).nic("ens1f0", 0x3B, 1, vfs=2, groups=[100, 125])
    vfs = [d for d in cli("topology --json --from", machine.root).json["devices"] if d["pf"]]
    assert [(d["pf"], d["vf_index"], d["iommu_group"], d["node"]) for d in vfs] == [
        ("0000:3b:00.0", 0, 100, 1),
        ("0000:3b:00.0", 1, 125, 1),
    ]
    assert "ens1f0  0000:3b:00.0  2 of 64 VFs" in cli("topology --from", machine.root).out


def test_this_host_can_be_read(cli, tmp_path):
    assert cli("topology --json").json["nodes"]
    assert cli("status --json --state-dir", tmp_path / "none").json["workloads"] == []
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("sys/devices/system/node/node0/cpulist", "zero", "node0/cpulist holds 'zero'"),
        ("sys/devices/system/node/node0/distance", "10 999", "distance holds"),
        ("sys/devices/system/cpu/online", "", "no CPU"),
        ("numapin-snapshot", "2", "version '2'"),
    ],
)
def test_a_damaged_snapshot_is_named(cli, machine, path, value, message):
    result = cli("topology --from", machine.times(2).put(path, value).root)
    assert result.status == 2 and message in result.err


def test_bad_archives_are_refused_and_unpack_nothing(cli, file, tmp_path):
    def archive(*members):
        data = io.BytesIO()
        with tarfile.open(fileobj=data, mode="w") as tar:
            for name, fields in members:
                member = tarfile.TarInfo(name)
                for key, value in fields.items():
                    setattr(member, key, value)
                tar.fileobj.write(member.tobuf())
        return file("a.tar", data.getvalue())

    loop = ("sys/devices", {"type": tarfile.SYMTYPE, "linkname": "devices"})
    assert "no CPU" in cli("topology --from", archive(loop, ("../escaped", {}))).err
    assert "too large" in cli("topology --from", archive(("sys/big", {"size": 1 << 32}))).err
    assert "not a whole tar" in cli("topology --from", file("text.tar.gz", "hello")).err
    assert "No such file" in cli("topology --from", tmp_path / "missing").err
    assert not list(tmp_path.parent.rglob("escaped"))


def test_a_long_proc_file_is_read_to_its_end():
    whole = Path("/proc/kallsyms").read_text()
    assert len(whole) > 65536 and LIVE.read("proc/kallsyms").count("\n") + 1 == whole.count("\n")
