"""Every parser of ours, on damaged input. Each must give a value or a message, never a traceback."""

import io
import json
import os
import random
import tarfile
from contextlib import suppress

import pytest

from numapin.host import tree
from numapin.inputs.config import config_in
from numapin.inputs.documents import decode, parse_documents
from numapin.inputs.host_state import read_state, state_view
from numapin.integrations.kubernetes import nri, ttrpc
from numapin.integrations.kubernetes.kubeconfig import read_kubeconfig
from numapin.integrations.kubernetes.protobuf import field
from numapin.integrations.libvirt import domain_xml
from numapin.integrations.openstack.provider_tree import export
from numapin.integrations.request_files import requests_in
from numapin.model import quantity
from numapin.model.config import Config
from numapin.model.errors import BadInput, NumapinError
from numapin.model.hosts import HostState
from numapin.model.idset import IdSet
from numapin.model.machine import Device
from numapin.model.request import Request
from numapin.plan.planner import Planner
from numapin.plan.scheduler import schedule
from tests.guests import POOLS, machine_of, random_guest, random_host
from tests.nri_runtime import container, pod

ROUNDS, SEED = (int(os.environ.get(key, usual)) for key, usual in (("ROUNDS", 600), ("SEED", 1)))
WORDS = [
    *"- , . ^ = : [ ] { } \" ' 0 -1 1e99 65536 null true Gi m % ² ٣ \ud800 \\ / .. & * #".split(),
    " ",
    "\n",
    "\0",
    "9" * 5000,
]
VALUES = [
    None,
    True,
    -1,
    0,
    3,
    1 << 70,
    1.5,
    "",
    "x",
    "0-9",
    "²",
    "\ud800",
    [],
    {},
    [[]],
    [None],
    {"a": 1},
]
MACHINE = machine_of(
    2, 4, 2, lambda: {2 << 20: 512}, [Device("0000:01:00.0", 0, driver="a", netdevs=("eth0",))]
)
PLANNER = Planner(MACHINE, Config(pools=POOLS))
SPEC = {
    "hw:numa_nodes": 2,
    "hw:numa_cpus.0": "0-2,^1",
    "hw:numa_cpus.1": "1,3",
    "hw:numa_mem.0": 512,
    "hw:numa_mem.1": "1Gi",
    "hw:cpu_policy": "mixed",
    "hw:cpu_dedicated_mask": "^0",
    "hw:mem_page_size": "2MB",
    "trait:CUSTOM_A": "required",
}
REQUESTS = [
    {"name": "a", "cpus": "2", "memory": "1Gi", "hugepages": {"2Mi": "4Mi"}, "devices": {"a": 1}, "near": ["eth0"], "options": ["full-pcpus-only"], "policy": "none", "unit": "a"},
    {"cpus": 4, "spec": SPEC, "affinity": "g"},
    {"kind": "Pod", "metadata": {"name": "p", "annotations": {"numapin.io/scope": "pod"}}, "spec": {"containers": [{"name": "c", "resources": {"limits": {"cpu": "1", "memory": "1Gi", "x.io/a": 1}}}]}},
]  # fmt: skip
CONFIG = {"cpu": {"reserved": "0,1", "options": ["full-pcpus-only"]}, "memory": {"grow-hugepages": {"2Mi": "1Gi"}}, "reservation": {"eviction": "5%", "pods": 3}, "pools": {"a": {"driver": "a", "class": "02", "node": 1, "groups": [["eth0"]], "mac": "stable"}}, "service": {"metrics-address": "a:1", "verify-for": "2s"}, "host": {"traits": ["A"]}}  # fmt: skip


def damaged(rng, text):
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(text))
        word = rng.choice(WORDS) if isinstance(text, str) else rng.randbytes(rng.randint(0, 3))
        text = text[:at] + word + text[at + rng.choice([0, 1, 1, 4]) :]
    return text


def reshaped(rng, value):
    """One value somewhere inside is gone, damaged, or of another type."""
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return (
            damaged(rng, value)
            if isinstance(value, str) and rng.random() < 0.6
            else rng.choice(VALUES)
        )
    value, key = (
        value.copy(),
        rng.choice(list(value) if isinstance(value, dict) else range(len(value))),
    )
    value[key] = reshaped(rng, value[key])
    if rng.random() < 0.05:
        del value[key]
    return value


def fuzz(attempt, rounds=ROUNDS):
    rng, accepted = random.Random(SEED), 0
    for _ in range(rounds):
        with suppress(NumapinError):
            attempt(rng)
            accepted += 1
    assert 0 < accepted < rounds


def test_id_lists():
    def attempt(rng):
        ids = IdSet.parse(damaged(rng, "0-3,8, 10-12"))
        assert IdSet.parse(str(ids)) == ids == IdSet.of(ids)

    fuzz(attempt)
    fuzz(lambda rng: IdSet.parse_hex(damaged(rng, "000c00,f000c00f")))


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (quantity.parse_bytes, "1.5Gi"),
        (quantity.parse_millicpus, "1500m"),
        (quantity.parse_page_size, "2048kB"),
        (quantity.parse_seconds, "2.5s"),
    ],
)
def test_quantities(parse, text):
    def attempt(rng):
        assert 0 <= parse(damaged(rng, text)) <= quantity.MAX_BYTES

    fuzz(attempt)


def test_requests():
    def plan(name, text):
        for request in requests_in(
            parse_documents(name, decode(text.encode(errors="replace"), name))
        ):
            PLANNER.place(request, [])

    fuzz(lambda rng: plan("a.json", json.dumps(reshaped(rng, rng.choice(REQUESTS)))), 3 * ROUNDS)
    fuzz(
        lambda rng: plan(
            "a.yaml",
            damaged(rng, json.dumps(rng.choice(REQUESTS))),
        )
    )
    fuzz(
        lambda rng: plan(
            "a",
            damaged(
                rng, 'cpus = 2\nspec = ["hw:numa_nodes=2,hw:mem_page_size=any"]\nmemory = "1Gi"'
            ),
        )
    )


def test_configs():
    def attempt(rng):
        config = config_in(*parse_documents("c.json", json.dumps(reshaped(rng, CONFIG))))
        Planner(MACHINE, config).place(Request("w", 2000), [])

    fuzz(attempt, 2 * ROUNDS)


def test_exports():
    def attempt(rng):
        machine, config, holdings = random_host(rng)
        view = state_view(HostState("h", machine, config, tuple(holdings), {"g": ("w",)}))
        host = read_state(reshaped(rng, view), "h.json")
        export(host)
        schedule([host], rng.choice([random_guest(rng), Request("w", 2000, devices={"a": 1})]))

    fuzz(attempt, 2 * ROUNDS)


def test_nri():
    payload = field(1, pod("p", "/kubepods/pod1", policy="none")) + field(2, container("c", 2))
    data = ttrpc.Frame(ttrpc.PLUGIN, 1, ttrpc.REQUEST, ttrpc.request("s", "m", payload)).encode()

    def attempt(rng):
        for frame in ttrpc.Reader().feed(damaged(rng, data)):
            message = ttrpc.read_request(frame.body)[1]
            nri.request_of(nri.read_container(message.message(2), nri.read_pod(message.message(1))))

    fuzz(attempt, 5 * ROUNDS)


def test_domains_and_kubeconfigs(file):
    placement = PLANNER.attempt(
        Request("vm", 2000, memory_bytes=1 << 30, spec={"hw:numa_nodes": "2"}), []
    )
    xml = "<domain><iothreads>2</iothreads><iothreadids><iothread id='1'/></iothreadids><cpu/></domain>"
    fuzz(
        lambda rng: domain_xml.domain_xml(
            placement, MACHINE, {}, domain_xml.parse_domain("d", damaged(rng, xml))
        )
    )
    named = {"context": {"cluster": "a", "user": "a"}, "cluster": {"server": "s"}, "user": {"token": "t", "client-key-data": "YQ==", "client-certificate": "k"}}  # fmt: skip
    config = {
        "current-context": "a",
        **{f"{kind}s": [{"name": "a", kind: one}] for kind, one in named.items()},
    }
    fuzz(lambda rng: read_kubeconfig(str(file("k", json.dumps(reshaped(rng, config))))))


def archive(path, files, mode="w:gz"):
    with tarfile.open(path, mode) as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(data, str):
                member.type, member.linkname, data = tarfile.SYMTYPE, data, b""
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path


def test_snapshots(cli, machine, tmp_path):
    machine.times(2, cores=2, threads=2, pages={2 << 20: 4}).nic("eth0", 1, 1, vfs=1, groups=[3])
    for path, value in {
        "sys/fs/cgroup/cgroup.controllers": "cpuset",
        "sys/fs/cgroup/cpuset.cpus.effective": "0-7",
        **{f"sys/fs/cgroup/a.service/cgroup.{kind}": 9 for kind in ("procs", "threads")},
        **{
            f"sys/fs/cgroup/a.service/cpuset.{kind}": 1
            for kind in ("cpus", "cpus.effective", "mems.effective")
        },
        "sys/fs/cgroup/a.service/cpu.stat": "nr_throttled 1",
        "sys/fs/cgroup/cgroup.threads": 9,
        "proc/9/status": "Cpus_allowed_list:\t1",
        "proc/9/task/9/stat": "9 (a) S" + " 1" * 40,
        "proc/9/numa_maps": "7f00 default anon=3 N0=3 kernelpagesize_kB=4",
        "proc/irq/5/smp_affinity": "ff",
        "proc/cmdline": "isolcpus=domain,2-N",
        "sys/devices/virtual/workqueue/cpumask": "ff",
        "var/lib/kubelet/cpu_manager_state": '{"policyName": "static", "entries": {"u": {"c": "1"}}}',
    }.items():
        machine.put(path, value)
    files = {
        str(path.relative_to(machine.root)): str(path.readlink())
        if path.is_symlink()
        else path.read_bytes()
        for path in sorted(machine.root.rglob("*"))
        if path.is_symlink() or path.is_file()
    }
    texts = [name for name, data in files.items() if isinstance(data, bytes)]
    whole = archive(tmp_path / "whole", files).read_bytes()

    def attempt(rng):
        changed = {
            name: damaged(rng, files[name].decode()).encode(errors="replace")
            for name in rng.sample(texts, 2)
        }
        path = archive(tmp_path / "a", files | changed, "w")
        if rng.random() < 0.15:
            path.write_bytes(damaged(rng, rng.choice([whole, path.read_bytes()])))
        command = rng.choice(["audit", "audit", "topology", "export", "plan --cpus 2 --vf eth0=1"])
        if cli(command, "--from", path).status > 1:
            raise BadInput("")

    fuzz(attempt, ROUNDS // 2)


def test_an_archive_reaches_nothing_outside_itself(cli, tmp_path):
    secret = tmp_path / "secret"
    secret.write_text("0-3")
    files = {
        "../../escaped": b"x",
        str(tmp_path / "absolute"): b"x",
        "sys/devices/system/cpu/online": str(secret),
    }
    result = cli("topology --from", archive(tmp_path / "a.tgz", files))
    assert result.status == 2 and "no CPU" in result.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.tgz", "secret"]


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
def test_a_bomb_is_refused_before_it_is_read(cli, file, kind):
    member = tarfile.TarInfo("sys/devices/a")
    member.type, member.size = kind, tree.MAX_ARCHIVE_BYTES + 1
    result = cli("topology --from", file("bomb.tar", member.tobuf(tarfile.GNU_FORMAT)))
    assert result.status == 2 and "too large" in result.err
