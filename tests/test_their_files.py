"""Files that other programs own, and machines that are easily misread."""

import re
import shutil
import subprocess
import tarfile
from itertools import product
from xml.etree import ElementTree

import pytest

from tests.lab import image
from tests.lab.vm import in_tree
from tests.machines import GI

MI = 1 << 20
POD = "kind: Pod\nmetadata: {name: web}\nspec: {containers: [{name: main}]}\n"
JOB = """
kind: PyTorchJob
metadata: {name: train, annotations: {numapin.io/policy: best-effort}}
spec:
  pytorchReplicaSpecs:
    Master: {template: {spec: {containers: [{name: a, resources: {limits: {cpu: 1, memory: 1Gi}}}]}}}
    Worker: {template: {spec: {containers: [{name: a, resources: {limits: {cpu: 2, memory: 1Gi}}}]}}}
"""
RAY = """
kind: RayCluster
metadata: {name: ray}
spec:
  workerGroupSpecs:
    - {groupName: small, template: {spec: {containers: [{name: a}]}}}
    - {groupName: large, template: {spec: {containers: [{name: a}]}}}
"""
KUBEVIRT = """
apiVersion: kubevirt.io/v1
kind: VirtualMachine
metadata: {name: vm}
spec:
  template:
    spec:
      domain:
        cpu: {sockets: 1, cores: 2, threads: 2, dedicatedCpuPlacement: true, isolateEmulatorThread: true}
        memory: {guest: 2Gi, hugepages: {pageSize: 2Mi}}
        devices:
          gpus: [{name: one, deviceName: nvidia.com/gpu}]
          interfaces: [{name: fast, sriov: {}}]
"""
GPUS = '[pools.gpu]\ndriver = "nvidia"'


def names(outcome):
    return [one["name"] for one in outcome.json["workloads"]]


def test_each_pod_template_of_any_wrapper_is_planned(machine, plan):
    machine.times(2)
    found = plan("", JOB, RAY)
    assert names(found) == ["train-master", "train-worker", "ray-small", "ray-large"]
    assert [one["cpus"] for one in found.json["workloads"][:2]] == ["1", "2-3"]
    assert plan("", JOB.replace("cpu: 2", "cpu: 500")).status == 1


def test_what_holds_no_pod_is_named(machine, plan):
    machine.times(2)
    service = "kind: Service\nmetadata: {name: front}\nspec: {ports: []}\n"
    policy = "kind: ClusterPolicy\nspec: {rules: [{pattern: {spec: {containers: [{name: '?*'}]}}}]}"
    found = plan("", service, policy, POD)
    assert names(found) == ["web"] and "Service front" in found.err and "ClusterPolicy" in found.err
    alone = plan("", service)
    assert alone.status == 2 and "Service front" in alone.err


def test_a_kubevirt_machine_is_a_guest(machine, plan):
    machine.times(2, cores=8, pages={2 * MI: 1024}).gpus(1)
    vm = plan("", KUBEVIRT, config=GPUS).first
    (cell,) = vm["cells"]
    assert (cell["node"], len(cell["pins"]), cell["page_bytes"]) == (1, 4, 2 * MI)
    assert cell["size_bytes"] == 2 * GI and len(vm["devices"]) == 1
    assert vm["cpus"] == "8-11,15" and "fast" in vm["warnings"][0]


def test_a_dra_claim_is_named_as_not_planned(machine, plan):
    machine.times(2)
    pod = POD.replace("spec: {", "spec: {resourceClaims: [{name: card}], ")
    (warning,) = plan("", pod).first["warnings"]
    assert "card" in warning and "not planned" in warning


def test_memory_in_thousandths_is_read_as_kubernetes_prints_it(machine, plan):
    machine.times(2)
    pod = POD.replace("main}", "main, resources: {limits: {cpu: 1, memory: SIZE}}}")
    (memory,) = plan("", pod.replace("SIZE", "1288490188800m")).first["memory"]
    assert memory["size_bytes"] == 1288490189
    assert "200Mi" in plan("", pod.replace("SIZE", "200m")).err


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("resources:PCPU=4", "cpus"),
        ("pci_passthrough:alias=nic:1", "vfs"),
        ("hw:cpu_sockets=1", "leave it out"),
    ],
)
def test_a_nova_key_that_is_not_taken_says_what_to_write(machine, plan, key, advice):
    machine.times(2)
    found = plan(f"--cpus 4 --memory 4Gi --spec {key}")
    assert found.status == 2 and "Nova" in found.err and advice in found.err.partition("hint")[2]


def test_a_kernel_with_larger_pages_is_understood(machine, plan):
    machine.times(2, memory=64 * GI, pages={2 * MI: 1024, 512 * MI: 4, 16 * GI: 0})
    assert "2Mi, 512Mi, 16Gi" in plan("--cpus 2 --hugepages 1Gi=2Gi").first["reason"]
    assert plan("--cpus 2 --memory 1Gi --spec hw:mem_page_size=64").first["admit"]


def test_nodes_that_list_the_same_cpus_are_one_memory(machine, plan, cli):
    machine.node(memory=GI).times(3, cores=0, memory=GI)
    for node in (1, 2, 3):
        machine.put(f"sys/devices/system/node/node{node}/cpulist", "0-3")
    assert plan("--cpus 2").first["mems"] == "0-3"
    large = plan("--cpus 2 --memory 2Gi --policy single-numa-node").first
    assert large["preferred"] and large["mems"] == "0-3" and not large["warnings"]
    assert plan("", "cpus = 1\nmemory = '2Gi'\ncount = 2").status == 1
    assert "CXL" not in cli("topology --from", machine.root).out


@pytest.mark.parametrize("flags", ["", "--memory 1Gi --policy single-numa-node"])
def test_cpus_whose_node_has_no_memory_come_with_a_warning(machine, plan, flags):
    machine.node(cores=2).node(cores=4, memory=0)
    assert "node 1 has no memory" in plan(f"--cpus 4 {flags}").out
    assert "has no memory" not in plan(f"--cpus 1 {flags}").out


def test_packages_without_an_id_are_told_apart(machine, cli):
    machine.times(2)
    for cpu in range(8):
        at = f"sys/devices/system/cpu/cpu{cpu}/topology"
        machine.put(f"{at}/physical_package_id", -1)
        machine.put(f"{at}/core_siblings_list", "0-3" if cpu < 4 else "4-7")
    assert "2 sockets" in cli("topology --from", machine.root).out


def test_a_pf_is_not_called_by_a_representors_name(machine, plan, cli):
    machine.times(2).nic("uplink", 0x10, 1, vfs=2)
    machine.put("sys/bus/pci/devices/0000:10:00.0/net/0a1b2c/mtu", 1500)
    assert "VFs of uplink" in plan("--cpus 2 --vf uplink=3").first["reason"]
    machine.put("sys/bus/pci/devices/0000:10:00.0/net/0a1b2c/phys_port_name", "pf0vf1")
    assert "VFs of uplink" in plan("--cpus 2 --vf 0000:10:00.0=3").first["reason"]


def test_a_pool_takes_a_range_of_a_pfs_vfs(machine, plan):
    machine.times(2).nic("net0", 0x10, 1, vfs=8)
    config = '[pools.dp]\npf = "net0#2-3,6"'
    devices = plan("--cpus 1 --vf dp=3", config=config).first["devices"]
    assert devices == ["0000:10:01.2", "0000:10:01.3", "0000:10:01.6"]
    assert plan("--cpus 1 --vf dp=4", config=config).status == 1
    assert plan("--cpus 1", config='[pools.dp]\npf = "net0#x"').status == 2


def test_the_drop_ins_of_eks_are_read(machine, cli):
    machine.times(2).put("sys/fs/cgroup/cgroup.controllers", "cpuset")
    machine.put("var/lib/kubelet/cpu_manager_state", '{"policyName": "none"}')
    machine.put("etc/kubernetes/kubelet/config.json.d/4.conf", '{"cpuManagerPolicy": "static"}')
    assert "cpuManagerPolicy static" in cli("audit --from", machine.root).out


def test_a_stray_file_among_hosts_is_named_but_a_damaged_host_is_refused(machine, cli, file):
    machine.times(2)
    hosts = file("hosts/NOTES", "Snapshots of rack 1.\n").parent
    with tarfile.open(hosts / "a.tar.gz", "w:gz") as archive:
        archive.add(machine.root / "sys", "sys")
    found = cli("schedule", hosts, "--cpus 2")
    assert found.status == 0 and "NOTES" in found.err
    shutil.copy(hosts / "NOTES", hosts / "b.tar.gz")
    assert cli("schedule", hosts, "--cpus 2").status == 2


def domain(cells="", devices="", more=""):
    return f"""<domain type='qemu'><name>vm</name><memory unit='GiB'>4</memory><vcpu>4</vcpu>{more}
        <os><type arch='x86_64'>hvm</type></os><cpu><numa>{cells}</numa></cpu>
        <devices>{devices}</devices></domain>"""


ONE_CELL = "<cell id='0' cpus='0-3' memory='4' unit='GiB' memAccess='shared' discard='yes'/>"
TWO_CELLS = (
    "<cell id='0' cpus='0-1' memory='2' unit='GiB'/><cell id='1' cpus='2-3' memory='2' unit='GiB'/>"
)
BESIDE_CELL_1 = (
    "<controller type='pci' model='pci-expander-bus'><target><node>1</node></target></controller>"
)


@pytest.fixture
def merge(machine, cli, file):
    machine.times(2, cores=12, memory=16 * GI)

    def run(old, flags):
        return cli("env --format libvirt --from", machine.root, "--merge", file("o", old), flags)

    return run


def test_a_merge_keeps_what_cells_say_of_their_memory(merge):
    cache = "><cache level='1' associativity='direct' policy='none'/></cell>"
    merged = merge(
        domain(ONE_CELL.replace("/>", cache)), "--cpus 4 --memory 4Gi --spec hw:numa_nodes=2"
    )
    cells = ElementTree.fromstring(merged.out).findall("cpu/numa/cell")
    kept = [(c.get("cpus"), c.get("memAccess"), c.get("discard"), c[0].tag) for c in cells]
    assert kept == [("0-1", "shared", "yes", "cache"), ("2-3", "shared", "yes", "cache")]


def test_a_merge_renumbers_cells_without_cpus_and_what_names_them(merge):
    empty = "<cell id='1' memory='0'/><cell id='2' memory='0'/>"
    old = domain(ONE_CELL + empty, "<hostdev><acpi nodeset='1-2'/></hostdev>")
    merged = merge(old, "--cpus 4 --memory 4Gi --spec hw:numa_nodes=2").out
    new = ElementTree.fromstring(merged)
    assert [cell.get("id") for cell in new.iter("cell")] == ["0", "1", "2", "3"]
    assert new.find("devices/hostdev/acpi").get("nodeset") == "2-3"
    assert merge(merged, "--cpus 4 --memory 4Gi --spec hw:numa_nodes=2").out == merged


@pytest.mark.parametrize(
    ("old", "named"),
    [
        (domain(TWO_CELLS, BESIDE_CELL_1), "cell 1"),
        (domain(ONE_CELL + "<cell id='1' memory='1' unit='GiB'/>"), "cell 1"),
        (domain(TWO_CELLS + "<interconnects/>"), "interconnects"),
        (domain(more="<cputune><vcpusched vcpus='2-3' scheduler='batch'/></cputune>"), "vcpusched"),
    ],
)
def test_a_merge_that_would_contradict_itself_is_refused(merge, old, named):
    found = merge(old, "--cpus 2 --memory 4Gi --spec hw:numa_nodes=1")
    assert found.status == 2 and named in found.err and not found.out


def test_uneven_cells_get_few_sockets(merge):
    cells = "hw:numa_cpus.0=0-3,hw:numa_cpus.1=4-11,hw:numa_mem.0=2048,hw:numa_mem.1=4096"
    merged = merge(domain(), f"--cpus 12 --spec hw:numa_nodes=2,{cells}")
    topology = ElementTree.fromstring(merged.out).find("cpu/topology").attrib
    assert topology == {"sockets": "3", "cores": "4", "threads": "1"}


@pytest.mark.slow
def test_libvirts_own_parser_takes_each_merged_domain(merge, shared, file):
    """Its test driver parses and validates as any other does, but takes only its own type."""
    tree = image.ensure("trixie") / "tree"
    virsh = [*in_tree(tree, "usr/bin/virsh"), "-c", "test:///default", "define"]
    olds = [path.read_text() for path in shared.glob("cases/files/libvirt-*/old.xml")]
    uneven = "hw:numa_cpus.0=0-3,hw:numa_cpus.1=4-11,hw:numa_mem.0=2048,hw:numa_mem.1=4096"
    requests = (
        "--cpus 4 --memory 4Gi --spec hw:numa_nodes=1",
        "--cpus 4 --memory 4Gi --spec hw:numa_nodes=2,hw:emulator_threads_policy=isolate",
        f"--cpus 12 --spec hw:numa_nodes=2,{uneven}",
    )

    def complaint(text):
        text = re.sub("<domain type=.[a-z]+.", "<domain type='test'", text)
        path = file("new.xml", text.replace("x86_64", "i686"))
        return subprocess.run([*virsh, path], capture_output=True, text=True).stderr.strip()

    assert len(olds) == 3 and "CPUs in <numa>" in complaint(domain(TWO_CELLS.replace("2-3", "2-9")))
    for old, flags in product([*olds, domain(), domain(ONE_CELL), domain(TWO_CELLS)], requests):
        merged = merge(old, flags)
        assert merged.status == 0 and not complaint(merged.out), (old, flags)
