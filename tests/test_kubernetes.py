"""The parts of the Kubernetes integration that need no kernel: NRI's wire, and a kubelet's files."""

import base64
import json
import socket
import threading
from contextlib import suppress

import pytest

from numapin.enforce.live import LiveHost
from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.integrations.kubernetes import nri, ttrpc
from numapin.integrations.kubernetes.device_plugins import allocated_devices
from numapin.integrations.kubernetes.kubeconfig import read_kubeconfig
from numapin.integrations.kubernetes.protobuf import Message, field
from numapin.lifecycle.site import Site
from numapin.model.config import Config
from numapin.model.errors import BadInput, HostCannot
from numapin.service.nri import converse
from numapin.service.state import DaemonState
from tests.nri_runtime import Runtime, container, pod


def test_frames_survive_any_split_and_interleaving():
    frames = [
        ttrpc.Frame(1 + n % 2, 2 * n + 1, 1, bytes(size)) for n, size in enumerate((0, 5000, 9))
    ]
    data = b"".join(frame.encode() for frame in frames)
    for step in (1, 7, 4099, len(data)):
        reader = ttrpc.Reader()
        assert [
            f for at in range(0, len(data), step) for f in reader.feed(data[at : at + step])
        ] == frames


def test_a_conversation_without_a_claim(tmp_path):
    ours, theirs = socket.socketpair()
    state = DaemonState(Site(LiveHost(), None, str(tmp_path)), Config())

    def plugin():
        with ours, suppress(HostCannot):
            converse(state, ours)

    (thread := threading.Thread(target=plugin)).start()
    with theirs:
        runtime = Runtime(theirs)
        assert (runtime.registration[0], runtime.registration[1].text(1)) == (
            "RegisterPlugin",
            "numapin",
        )
        assert runtime.call("Configure")[1].integer(2) == 0b11001000
        assert runtime.call("Synchronize", field(3, 1))[1].integer(2) == 1 and not state.links
        assert runtime.call("Synchronize")[0] is None and state.links == {"nri": None}
        assert "method Novel" in runtime.call("Novel")[0]
        shared = field(2, container("c", 0.5))
        failure, reply = runtime.call(
            "CreateContainer", field(1, pod("p", "/kubepods/pod1")) + shared
        )
        assert failure is None and not reply.blob(1)
        misspelt = field(1, pod("p", "/kubepods/pod1", policy="restrictd"))
        assert "did you mean 'restricted'" in runtime.call("CreateContainer", misspelt + shared)[0]
    thread.join()


@pytest.mark.parametrize(
    ("cgroup", "qos"),
    [("kubepods-pod1.slice", "Guaranteed"), ("/kubepods/burstable/pod1", "Burstable")],
)
def test_a_container_as_a_request(cgroup, qos):
    sandbox = nri.read_pod(Message(pod("n" * 200, cgroup, scope="pod")))
    request = nri.request_of(nri.read_container(Message(container("c", 3)), sandbox))
    assert (request.millicpus, request.qos, request.scope) == (3000, qos, "pod")
    assert len(request.name) == 65 and sandbox.cgroup.startswith("/kubepods")


def test_the_devices_that_a_container_was_handed(machine):
    machine.times(2).nic("eth0", 1, 1, vfs=3, groups=[7, 8, 9]).gpus(0)
    machine.put(
        "proc/driver/nvidia/gpus/0000:c0:00.0/information", "GPU UUID: GPU-1\nDevice Minor: 0"
    )
    tree = Folder(str(machine.root))

    def handed(files=(), environment=()):
        return allocated_devices(read_machine(tree), tree, files, environment)

    assert handed([("/dev/vfio/8", 0, 0)], ["PCIDEVICE_X=0000:01:01.2"]) == (
        "0000:01:01.1",
        "0000:01:01.2",
    )
    assert (
        handed([("/dev/nvidia0", 195, 0)])
        == handed((), ["NVIDIA_VISIBLE_DEVICES=GPU-1"])
        == ("0000:c0:00.0",)
    )
    for word in ("0", "0:1", "MIG-GPU-1/7/0"):
        assert handed((), [f"NVIDIA_VISIBLE_DEVICES={word},9"]) == ("0000:c0:00.0",)
    assert handed((), ["SRIOVNETWORK_PCI_ADDRESSES=0000:01:01.2"]) == ("0000:01:01.2",)
    assert handed([("/dev/kmsg", 1, 11), ("/dev/vfio/8", 0, 0)]) == ()


def test_a_container_that_a_dra_driver_pins_is_left_alone():
    owner = nri.read_pod(Message(pod("p", "/kubepods/podp")))
    marked = container("c", 2) + field(8, "DRA_CPUSET_1234=4-5")
    assert nri.read_container(Message(marked), owner).amounts.pinned
    assert not nri.read_container(Message(container("c", 2)), owner).amounts.pinned


def test_a_kubeconfig(file):
    file("pki/client.pem", "PEM")
    text = f"""
        current-context: c
        contexts: [{{name: c, context: {{cluster: k, user: u}}}}]
        clusters: [{{name: k, cluster: {{server: "https://k", certificate-authority-data: {base64.b64encode(b"CA").decode()}}}}}]
        users: [{{name: u, user: {{client-certificate: pki/client.pem}}}}]"""
    assert read_kubeconfig(str(file("k.conf", text)))[:4] == ("https://k", "", "CA", "PEM")
    with pytest.raises(BadInput, match="plugins are not run"):
        read_kubeconfig(str(file("k.conf", text.replace("client-certificate", "exec"))))


def test_audit_explains_unpinned_pods_and_finds_stale_entries(cli, machine):
    machine.times(2).put("sys/fs/cgroup/cgroup.controllers", "cpuset")
    machine.put("sys/fs/cgroup/cpuset.cpus.effective", "0-7")
    pods = {
        "good": ("", "2-3", "max"),
        "half": ("", "0-1,6-7", "150000"),
        "loose": ("burstable/", "0-1,6-7", "200000"),
    }
    for pid, (name, (qos, cpus, quota)) in enumerate(pods.items(), 100):
        machine.put(f"var/log/pods/ns_{name}_{pid}/c", "").put(
            f"var/log/containers/{name}_ns_c-a{pid}.log", ""
        )
        machine.put(f"proc/{pid}/status", f"Cpus_allowed_list:\t{cpus}")
        files = {"cgroup.procs": pid, "cgroup.threads": pid, "cpu.max": f"{quota} 100000"}
        for file, value in (files | {"cpuset.cpus": cpus, "cpuset.cpus.effective": cpus}).items():
            machine.put(f"sys/fs/cgroup/kubepods/{qos}pod{pid}/a{pid}/{file}", value)
    state = {
        "policyName": "static",
        "defaultCpuSet": "0-1,6-7",
        "entries": {"100": {"c": "2-3"}, "9": {"c": "4-5"}},
    }
    machine.put("var/lib/kubelet/cpu_manager_state", json.dumps({"data": json.dumps(state)}))

    def findings():
        found = cli("audit --json --from", machine.root).json["findings"]
        return {
            f["subject"]: f["summary"]
            for f in found
            if f["check"] in ("kubelet", "stale", "unpinned")
        }

    assert findings() == {
        "9/c": "does not run, but /var/lib/kubelet/cpu_manager_state keeps CPUs 4-5 for it",
        "ns/half/c": "is not pinned, because 1500m is not whole CPUs",
        "ns/loose/c": "is not pinned, because its pod is Burstable",
    }
    machine.put("var/lib/kubelet/cpu_manager_state", "{")
    assert "is damaged" in findings()["host"]
