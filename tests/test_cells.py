"""Guests: their keys, their cells, and their XML."""

import random
from itertools import permutations
from xml.etree import ElementTree

import pytest

from numapin.integrations.libvirt import domain_xml
from numapin.ledger.codec import decode, encode
from numapin.model.claim import Claim
from numapin.model.config import Config, DeviceSetup
from numapin.model.errors import BadInput
from numapin.model.flavor import flavor_of
from numapin.model.idset import IdSet
from numapin.model.machine import Device, Node
from numapin.model.quantity import GI, MI
from numapin.model.request import Request
from numapin.plan.matching import Matching, Need, Search
from numapin.plan.planner import Planner
from numapin.plan.supply import Supply
from tests.guests import POOLS, machine_of, random_guest, random_host


def test_matching_and_its_search_agree_with_every_permutation():
    rng, fitting = random.Random(1), 0
    for _ in range(3000):
        nodes, cells = rng.randint(1, 6), rng.randint(1, 4)
        fits = [rng.getrandbits(cells) for _ in range(nodes)]
        zone_of = [node // rng.choice([1, 2]) for node in range(nodes)]
        needs = [
            Need(rng.randint(1, 3), {zone: rng.randint(0, 2) for zone in zone_of})
            for _ in range(rng.randint(0, 3))
        ]

        def met(chosen, needs=needs, zone_of=zone_of):
            zones = {zone_of[node] for node in chosen}
            return all(sum(by_zone[zone] for zone in zones) >= amount for amount, by_zone in needs)

        expected = any(
            met(order) and all(fits[node] >> cell & 1 for cell, node in enumerate(order))
            for order in permutations(range(nodes), cells)
        )
        seeds = Search(fits, cells).seeds(needs, zone_of, range(nodes))
        rest = [node for node in range(nodes) if node not in (seeds or ())]
        seated = Matching(fits, [*(seeds or ()), *rest]).node_of
        assert (seeds is not None and len(seated) == cells) == expected
        assert not expected or (
            met(seated.values()) and all(fits[n] & c for c, n in seated.items())
        )
        fitting += expected
    assert 600 < fitting < 2400


def test_whatever_is_granted_is_free_whole_and_as_asked():
    rng, granted = random.Random(2), 0
    for _ in range(1500):
        machine, config, holdings = random_host(rng)
        if rng.random() < 0.2:
            config = config._replace(options={"full-pcpus-only": True})
        request, planner = random_guest(rng), Planner(machine, config)
        placement, flavor = planner.place(request, holdings), flavor_of(request)
        if not hasattr(placement, "cells"):
            assert placement.reason and placement.proven
            continue
        granted += 1
        supply, held = Supply(planner.inventory, holdings), placement.holding()
        pinned = [cpu for cell in placement.cells for _, cpu in cell.pins]
        pinned += list(placement.emulator) if flavor.emulator == "isolate" else []
        assert sorted(pinned) == list(held.cpus) and held.cpus <= planner.inventory.grantable
        assert not held.cpus & supply.held_cpus and supply.held_devices.isdisjoint(held.devices)
        assert len(placement.mems) == len(flavor.cells) and len(held.devices) == sum(
            request.devices.values()
        )
        for cell, wish in zip(placement.cells, flavor.cells, strict=True):
            assert [vcpu for vcpu, _ in cell.pins] == list(wish.dedicated)
            assert all(
                cell.cpus_of(v) and cell.cpus_of(v) <= machine.node(cell.node).cpus
                for v in wish.vcpus
            )
            assert wish.memory_bytes == cell.size_bytes <= supply.memory[cell.page_bytes][cell.node]
            assert len(cell.shared - supply.held_cpus - held.cpus) >= len(
                wish.vcpus - wish.dedicated
            )
        if config.options:
            assert all(core.cpus <= held.cpus for core in machine.cores if core.cpus & held.cpus)
        claim = Claim(request, placement, "idle", "vm")
        assert decode(encode(claim)) == claim
    assert granted > 400


def test_seven_of_eight_cells_fit(plan, machine):
    machine.times(7, cores=8).times(9, cores=2)
    result = plan("--cpus 32 --memory 8Gi --spec hw:numa_nodes=8")
    assert result.status == 1 and result.first["optimal"]
    assert result.first["reason"].startswith("7 of the 8 cells fit")
    assert {shortage["node"] for shortage in result.first["shortages"]} == set(range(7, 16))
    assert result.first["suggestions"] == ["ask for --spec hw:numa_nodes=4"]


def test_job_4_nine_cpus_on_two_nodes_with_a_vf_near_each(plan, machine):
    machine.times(4, cores=4, threads=2, memory=24 * GI, pages={GI: 8})
    machine.nic("a", 1, 1, vfs=4).nic("b", 2, 3, vfs=4)
    text = """cpus = 8\nmemory = "16Gi"\nvfs = { fronthaul = 2 }
        [spec]
        "hw:numa_nodes" = 2
        "hw:cpu_policy" = "Dedicated"
        "hw:mem_page_size" = "1GB"
        "hw:emulator_threads_policy" = "isolate"
        """
    view = plan("", text, config='[pools.fronthaul]\npf = ["a", "b"]').first
    assert (view["cpus"], view["mems"], view["emulator_cpus"]) == ("8-11,15,24-27", "1,3", "15")
    assert view["devices"] == ["0000:01:01.0", "0000:02:01.0"] and view["preferred"]


def test_uneven_cells_take_the_only_nodes_that_work(plan, machine):
    machine.node(cores=3, memory=16 * GI).node(cores=8, memory=4 * GI)
    keys = "hw:numa_nodes=2,hw:numa_cpus.0=0-6,^1,hw:numa_cpus.1=1,hw:numa_mem.0=1024,hw:numa_mem.1=8GiB"
    cells = plan(f"--cpus 7 --spec {keys}").first["cells"]
    assert [(c["node"], c["vcpus"], c["size_bytes"]) for c in cells] == [
        (1, "0,2-6", GI),
        (0, "1", 8 * GI),
    ]


@pytest.mark.parametrize(
    ("flags", "error", "hint"),
    [
        ("--cpus 4 --node 1", "cannot name host nodes", 'policy = "single-numa-node"'),
        ("--cpus 4 --cpuset-mems 0,1", "cannot name host nodes", "hw:numa_nodes=2"),
        ("--cpuset-cpus 8-11", "cannot name host CPUs", "cpus = 4"),
        ("--cpus 2,4-5", "cannot name host CPUs", "cpus = 3"),
        ("--cpus 4 --spec hw:numa_nodes=0,1", "cannot name host nodes", "hw:numa_nodes=2"),
        ("--cpus 4 --spec hw:numa_node=1", "cannot name host nodes", "near"),
        ("--cpus 2 --spec hw:vcpu_pin_set=4-5", "cannot name host CPUs", "cpus = 2"),
        ("--cpus 2 --spec hw:numa_cpus.0=8-9,hw:numa_mem.0=1", "own vCPUs 0-1", "never name host"),
        (
            "--cpus 2 --spec hw:numa_cpus.1=0-1,hw:numa_mem.1=1",
            "numa_cpus.0 is missing",
            "own cells",
        ),
        ("--cpus 3 --spec hw:numa_nodes=2", "evenly", "ask for 4"),
        ("--cpus 1.5 --spec hw:numa_nodes=1", "whole CPUs", "cpus = 4"),
        ("--spec hw:numa_nodes=1", "whole CPUs", "cpus = 4"),
        ("--cpus 2 --spec hw:cpu_polcy=shared", "unknown key", "hw:cpu_policy"),
        ("--cpus 2 --spec hw:cpu_policy=mixed", "go together", "both"),
        (
            "--cpus 2 --spec hw:cpu_policy=shared,hw:cpu_thread_policy=require",
            "needs dedicated",
            "add",
        ),
        ("--cpus 2 --memory 1500Mi --spec hw:mem_page_size=1048576", "whole pages", "round"),
    ],
)
def test_bad_guests(plan, machine, flags, error, hint):
    machine.times(2)
    result = plan(flags)
    assert result.status == 2 and error in result.json["error"] and hint in result.json["hint"]


def test_xml_keeps_the_rest_and_merging_again_changes_nothing():
    devices = [Device(f"0000:01:00.{n}", 1, driver="a") for n in range(2)]
    machine = machine_of(2, 4, 2, lambda: {2 * MI: 1024}, devices)
    spec = {"hw:numa_nodes": "2", "hw:mem_page_size": "large"}
    request = Request("vm", 8000, memory_bytes=2 * GI, devices={"a": 2}, spec=spec)
    placement = Planner(machine, Config(pools=POOLS)).attempt(request, [])
    base = """<?xml version="1.0" encoding="UTF-16"?><domain><name>a &amp; é</name><!-- mine --><iothreads>1</iothreads>
        <cputune><shares>5</shares><vcpupin vcpu="9" cpuset="0"/></cputune><devices><disk/></devices></domain>"""

    def merged(text):
        settings = {"0000:01:00.1": DeviceSetup(vlan=7)}
        return domain_xml.domain_xml(
            placement, machine, settings, domain_xml.parse_domain("a.xml", text)
        )

    text = merged(base)
    domain = ElementTree.fromstring(text)
    assert merged(text) == text and "<!-- mine -->" in text and domain.findtext("name") == "a & é"
    pins = [pin.get("cpuset") for pin in domain.findall("cputune/vcpupin")]
    assert pins == "1 9 2 10 4 12 5 13".split() and domain.findtext("cputune/shares") == "5"
    assert domain.find("cpu/topology").attrib == {"sockets": "2", "cores": "2", "threads": "2"}
    assert [device.tag for device in domain.find("devices")] == ["disk", "hostdev", "interface"]
    assert IdSet.parse(domain.find("cputune/iothreadpin").get("cpuset")) == placement.cpus
    assert domain.find("memoryBacking/hugepages/page").get("nodeset") == "0-1"
    for bad in (
        "<a/>",
        "<domain",
        "<!DOCTYPE d><domain/>",
        f"<domain>{'<a>' * 99}{'</a>' * 99}</domain>",
    ):
        with pytest.raises(BadInput, match=r"a\.xml"):
            merged(bad)


def test_a_guest_gets_its_gpus_memory_and_a_vm_is_bound_to_its_cells_alone():
    gpus = [Device("0000:01:00.0", 0, driver="a", memory_node=2)]
    machine = machine_of(2, 4, 2, dict, gpus)
    nodes = (*machine.nodes, Node(2, "gpu", IdSet(), 8 * GI, {}))
    machine = machine._replace(nodes=nodes, distances=None)
    request = Request("vm", 2000, memory_bytes=GI, devices={"a": 1}, spec={"hw:numa_nodes": "1"})
    placement = Planner(machine, Config(pools=POOLS)).attempt(request, [])
    assert str(placement.mems) == "0,2"
    domain = ElementTree.fromstring(domain_xml.domain_xml(placement, machine, {}))
    assert domain.find("numatune/memory").get("nodeset") == "0"


def test_a_guest_is_told_when_an_iommu_group_gives_it_more(plan, machine):
    machine.node().nic("eth0", 1, 0, vfs=2, groups=[7, 7])
    view = plan("--cpus 1 --vf eth0=1 --spec hw:numa_nodes=1").first
    assert len(view["devices"]) == 2
    assert view["warnings"] == ["eth0: 2 granted for 1, to keep an IOMMU group whole"]
