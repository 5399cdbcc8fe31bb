"""The PCIe tree: reading it, choosing by it, and the ranks that follow."""

import random
import re
import struct
import subprocess
import tarfile
from collections import Counter
from itertools import combinations, product
from xml.etree import ElementTree

import pytest

from numapin.model.idset import IdSet
from numapin.model.machine import Device
from numapin.model.pcie import Distance, distance, places, spread
from numapin.plan.closeness import Kind, closest

POOLS = '[pools.gpu]\ndriver = "nvidia"\n[pools.vf]\ndriver = "iavf"'
PAIR = "--cpus 2 --device gpu=1 --vf vf=1"


def random_device(rng, name):
    node, root, port = (rng.randrange(2) for _ in range(3))
    path = [f"port{node}{root}{port}"]
    for _ in range(rng.randrange(3)):
        path += [f"{path[-1]}u", f"{path[-1]}d{rng.randrange(2)}"]
    return Device(name, node, pcie_root=f"root{node}{root}", pcie_path=tuple(path))


def badness(choice, broken, before):
    """The order that docs/algorithm.md gives, worked out from the distances alone."""
    everyone, levels = [d for own in choice for d in own], [Distance(n) for n in (3, 2, 1, 0)]
    lonely = [
        sum(
            any(all(distance(d, other) > level for other in own) for own in choice)
            for d in everyone
        )
        for level in levels
    ]
    ports = [Counter(d.pcie_path[0] for d in own) for own in choice]
    used = {d.pcie_path[0] for d in everyone}
    uneven = sum(
        abs(own[p] * len(choice[0]) - ports[0][p] * own.total()) for own in ports for p in used
    )
    spanned = [len({places(d)[level] for d in everyone}) for level in levels]
    return (
        lonely,
        uneven,
        spanned,
        len(used - broken),
        sum(d.pci_address not in before for d in everyone),
    )


def test_no_other_choice_of_devices_is_closer():
    rng, spreads = random.Random(16), set()
    for _ in range(100):
        kinds = [
            Kind(
                [random_device(rng, f"{k}.{n}") for n in range(rng.randint(3, 5))],
                rng.randint(1, 3),
            )
            for k in range(rng.choice([1, 2, 2, 3]))
        ]
        everyone = [device for kind in kinds for device in kind.candidates]
        broken = {device.pcie_path[0] for device in rng.sample(everyone, 2)}
        before = {device.pci_address for device in rng.sample(everyone, 2)}
        chosen = closest(kinds, broken, before)
        choices = list(product(*(combinations(kind.candidates, kind.wanted) for kind in kinds)))
        assert list(map(len, chosen)) == [kind.wanted for kind in kinds]
        assert badness(chosen, broken, before) == min(badness(c, broken, before) for c in choices)
        assert spread(chosen) == min(map(spread, choices))
        spreads.add(spread(chosen))
    assert spreads == set(Distance)


def unpacked(shared, name, folder):
    with tarfile.open(shared / f"machines/{name}.tar.bz2") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(folder)
    return next(folder.iterdir())


def lstopo(root, *flags):
    command = ["lstopo-no-graphics", "--input", root, *flags]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_real_tree_agrees_with_lstopo_and_survives_a_snapshot(cli, shared, tmp_path):
    root, theirs = unpacked(shared, "32intel64-2p8co2t+8ve", tmp_path), {}

    def walk(element, path):
        for child in element.findall("object"):
            if address := child.get("pci_busid"):
                theirs[address] = path
            walk(child, [*path, address] if address else path)

    walk(ElementTree.fromstring(lstopo(root, "--whole-io", "--of", "xml")), [])
    view = cli("topology --json --from", root).json
    # The snapshot has the path of one bridge and not the bridge, which lstopo then leaves out.
    paths = {d["pci_address"]: [b for b in d["pcie_path"] if b in theirs] for d in view["devices"]}
    assert paths == theirs
    cli("snapshot --from", root, "-o", tmp_path / "again.tgz")
    assert cli("topology --json --from", tmp_path / "again.tgz").json == view
    text = cli("topology --from", root).out
    assert re.search(r"GPU0 +X +PIX +PIX +PIX +NODE +NODE +NODE +NODE +PIX +NODE", text), text
    assert "    switch 0000:18:00.0\n      GPU0  0000:1b:00.0" in text


def test_a_machine_with_no_tree_still_plans(cli, shared, file):
    config = file("c.toml", '[pools.gpu]\nclass = "03"')
    flags = (
        "plan --json --cpus 2 --device gpu=2 --from",
        shared / "machines/nvidiagpunumanodes.tar.bz2",
        "--config",
        config,
    )
    assert len(cli(*flags).first["devices"]) == 2
    assert "tree is not known" in cli(*flags, "--closeness root").first["reason"]


def test_rated_figures_agree_with_lstopo_and_tiers_follow_from_them(cli, shared, tmp_path):
    root = unpacked(shared, "fakeheteromemtiers", tmp_path)
    section = (
        lstopo(root, "--memattrs", "-p").split("`ReadBandwidth'")[1].split("Memory attribute")[0]
    )
    nodes = cli("topology --json --from", root).json["nodes"]
    theirs = {int(node): int(figure) for node, figure in re.findall(r"P#(\d+) = (\d+)", section)}
    assert {node["id"]: node["bandwidth_mib_per_second"] for node in nodes} == theirs
    assert [node["tier"] for node in nodes] == ["normal"] * 3 + ["fast", "slow", "slow", "slow"]

    def plan(flags):
        return cli("plan --json --cpus 1 --from", root, flags).first

    assert [plan(f"--memory 300Mi --memory-tier {tier}")["mems"] for tier in ("fast", "slow")] == [
        "4",
        "9",
    ]
    assert plan("--memory 300Mi")["mems"] in ("0", "1", "2")
    assert plan("--memory 300Mi --memory-tier fast --memory-policy prefer")["mems"] == "1,4"
    assert "with 384Mi left" in plan("--memory 500Mi --memory-tier slow")["reason"]
    three = cli(
        "plan --json --cpus 1 --memory 300Mi --memory-tier slow --count 3 --from", root
    ).json
    assert sorted(one["mems"] for one in three["workloads"]) == ["6", "8", "9"]
    assert not plan("--memory 300Mi --memory-tier slow --count 4")["admit"]


@pytest.fixture
def server(machine):
    """On node 0, the GPU and the NIC are under different switches."""
    machine.times(2, cores=8, threads=2)
    return (
        machine.switch(0x10, 0, vfs=0)
        .switch(0x20, 0, gpus=0, root=0x10)
        .switch(0x80, 1, 2, 2)
        .switch(0x90, 1, 2, 2)
    )


def test_pairs_share_a_switch_and_fill_one_before_the_next(server, plan):
    workloads = plan(f"{PAIR} --count 5", config=POOLS).json["workloads"]
    assert [one["devices"][0][5] + one["devices"][1][5] for one in workloads] == [
        "88",
        "88",
        "99",
        "99",
        "21",
    ]
    assert "are PHB: too far" in workloads[4]["warnings"][0] and not workloads[0]["warnings"]
    assert plan(f"{PAIR} --count 5 --closeness root", config=POOLS).first["admit"]
    refused = plan(f"{PAIR} --count 5 --closeness switch", config=POOLS).first
    assert "closeness is switch, and its closest free devices are PHB" in refused["reason"]
    assert plan("--cpus 1 --device gpu=1 --near net144", config=POOLS).first["devices"] == [
        "0000:93:00.0"
    ]


def test_each_rank_has_cpus_beside_its_gpu_and_its_closest_nic(server, plan, cli, file):
    request = "--cpus 8 --device gpu=5 --vf vf=5 --policy best-effort"
    assert "rank 1 has no CPU on its node 1: add the option" in str(
        plan(request, config=POOLS).first["warnings"]
    )
    request += " --option distribute-cpus-across-numa"
    ranks = plan(request, config=POOLS).first["ranks"]
    assert [(one["cpus"], one["mems"], one["nic"][5:]) for one in ranks] == [
        ("2-5", "0", "22:01.0"),
        ("16", "1", "82:01.0"),
        ("17", "1", "82:01.1"),
        ("18", "1", "92:01.0"),
        ("19", "1", "92:01.1"),
    ]
    for number, rank in enumerate(ranks):
        server.put(
            f"proc/driver/nvidia/gpus/{rank['device']}/information",
            f"Model: X\nGPU UUID: \t GPU-a-{number}",
        )
    server.put("sys/bus/pci/devices/0000:82:01.1/infiniband/mlx5_3/node_type", "")
    env = ("env --json --from", server.root, "--config", file("c.toml", POOLS), request)
    variables = cli(*env).json["environment"]
    assert (variables["CUDA_VISIBLE_DEVICES"][:15], variables["NCCL_IB_HCA"]) == (
        "GPU-a-0,GPU-a-1",
        "=mlx5_3",
    )
    lists = "--numa-bind --numa-bind-nodes 0 1 1 1 1 --numa-bind-cpus 2-5 16 17 18 19"
    assert cli(*env, "--format vllm").json["arguments"] == lists.split()


@pytest.mark.parametrize("rule", ["nested", "kubelet"])
def test_distributed_cpus_follow_the_devices_onto_all_their_nodes(machine, plan, rule):
    machine.times(4, cores=32, threads=2, memory=256 << 30).gpus(0, 0, 1, 1, 2, 2, 3, 3)
    flags = f"--cpus 176 --device gpu=8 --policy best-effort --rule {rule} --option distribute-cpus-across-numa"
    ranks = plan(flags, config=POOLS).first["ranks"]
    assert [len(IdSet.parse(rank["cpus"])) for rank in ranks] == [22] * 8


def test_an_audit_finds_a_far_pair_a_narrow_link_and_redirection(server, cli):
    server.put("sys/bus/pci/devices/0000:82:00.0/current_link_width", 4)
    server.put("sys/bus/pci/devices/0000:82:00.0/max_link_width", 16)
    for bridge, control in (("0000:81:01.0", 0b11101), ("0000:91:01.0", 0b00001)):
        first = struct.pack("<I", 0x01 | 0x148 << 20).ljust(0x48, b"\0")
        server.put(f"sys/bus/pci/devices/{bridge}/class", "0x060400")
        space = bytes(0x100) + first + struct.pack("<IHH", 0x0D, 0, control)
        (server.root / f"sys/bus/pci/devices/{bridge}/config").write_bytes(space)
    findings = cli("audit --json --from", server.root).json["findings"]
    assert {(one["check"], one["subject"]) for one in findings if one["subject"] != "host"} == {
        ("pcie", "0000:13:00.0"),
        ("link", "net128"),
        ("acs", "0000:81:01.0"),
    }


def test_two_gpus_for_one_vf_come_from_the_switch_with_gpus_to_spare(machine, plan):
    machine.times(2, cores=16).switch(0x10, 0, gpus=2, vfs=4).switch(0x40, 1, gpus=4, vfs=2)
    pair = "cpus = 1\nvfs = {vf = 1}\ndevices = {gpu = 1}\ncloseness = 'switch'"
    found = plan("", pair.replace("gpu = 1", "gpu = 2"), f"{pair}\ncount = 3", config=POOLS)
    assert found.status == 0 and found.first["mems"] == "1"


def test_a_plan_warns_of_ranks_with_far_more_cpus_than_others(machine, plan):
    machine.times(2, cores=16).gpus(0, 0, 0, 1)
    request = "--cpus 12 --device gpu=4 --option distribute-cpus-across-numa"
    assert "its ranks have from 2 to 6 CPUs" in plan(request, config=POOLS).out
