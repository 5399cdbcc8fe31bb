"""Pods, started by a real kubelet through containerd."""

import json

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import FAR_PF, PF
from tests.lab.kubernetes import ApiServer, Node, guaranteed
from tests.lab.vm import API_SERVER

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.shapes("cluster")]
EVERYTHING, NODE_1 = IdSet.parse("0-15"), IdSet.parse("8-15")
BURSTABLE = {"limits": {"cpu": "2", "memory": "200Mi"}, "requests": {"cpu": "1", "memory": "100Mi"}}


@pytest.fixture
def node(host):
    host.configure('[cpu]\nreserved = "0,1"\n[kubernetes]\nnri = true\n')
    with Node(host).running() as running:
        start_daemon(running)
        yield running


def start_daemon(node):
    node.host.run("systemctl start numapin")
    await_link(node)


def await_link(node):
    metrics = "curl -s --unix-socket /run/numapin/api.sock localhost/metrics"
    node.wait_for(f"""{metrics} | grep -q 'link_ok.link="nri". 1'""")


def name(pod, container="c"):
    return f"default_{pod}-lab_{container}"


def test_the_guides_pods_beside_a_unit_and_a_container(node, host):
    node.add("besteffort")
    node.add("burstable", BURSTABLE)
    node.add("fraction", guaranteed("1500m"))
    assert node.first_mask("fraction") == EVERYTHING
    node.add("whole", guaranteed("2"))
    assert node.first_mask("whole") == host.cpus(name("whole")) == IdSet.parse("2-3")
    for shared in ("besteffort", "burstable", "fraction"):
        node.first_mask(shared)
        assert str(host.mask(node.pid(shared))) == "0-1,4-15"
    assert host.read(f"{node.cgroup('fraction')}/cpu.max") == "150000 100000"
    assert "NUMAPIN_CPUS=2-3\0" in host.read(f"/proc/{node.pid('whole')}/environ")

    host.import_image()
    host.service("u")
    host.numapin("place u --unit test-u --cpus 2")
    try:
        host.run(
            "podman run -d --network none --annotation numapin.io/name=c --annotation numapin.io/cpus=2 workload /workload buffer 4 sleep",
            timeout=300,
        )
        reports = host.verify()
        assert {key: report.failed for key, report in reports.items()} == {
            "c": {},
            "u": {},
            name("whole"): {},
        }
        assert all(
            report["partition"]["verdict"] == report["intruders"]["verdict"] == "ok"
            for report in reports.values()
        )
        assert len(IdSet.union(map(host.cpus, reports))) == 6
    finally:
        host.remove_containers()

    node.remove("whole")
    node.wait_for(f"[ ! -e /run/numapin/claims/{name('whole')}.json ]", 100)
    assert IdSet.parse("2-3") <= host.mask(node.pid("burstable"))


def test_a_crashed_container_keeps_its_grant_and_a_refused_pod_waits(node, host):
    node.add("a", guaranteed("6"), {"numapin.io/near": PF})
    cpus = node.first_mask("a")
    assert len(cpus) == 6 and cpus <= NODE_1
    host.run(f"systemctl stop test-kubelet; kill -9 {node.pid('a')}")
    node.wait_for(f"grep -q '\"idle\"' /run/numapin/claims/{name('a')}.json")
    assert name("a") in host.run(f"numapin run --cpus 4 --near {PF} -- true", check=False).err
    node.start_kubelet()
    assert node.first_mask("a", run=1) == cpus

    node.add("b", guaranteed("4"), {"numapin.io/near": PF})
    node.wait_for(
        "journalctl -u test-kubelet | grep -q 'CreateContainerError.*cannot place default_b-lab_c.*node 1 lacks 2 CPUs'"
    )
    host.run("! ls /var/log/pods/default_b-lab_*/c/*.log")
    node.remove("a")
    assert node.first_mask("b") <= NODE_1


def test_scope_init_containers_and_given_devices(node, host):
    vf = host.run(f"basename $(readlink /sys/class/net/{PF}v0/device)").out
    node.add("given", guaranteed("2"), env=[{"name": "PCIDEVICE_EXAMPLE_COM_VF", "value": vf}])
    assert node.first_mask("given") <= NODE_1
    node.remove("given")
    node.wait_for(f"[ ! -e /run/numapin/claims/{name('given')}.json ]")

    # Alone, the first would be packed onto node 0, which has no room for both.
    more = {
        "initContainers": [{"name": "i", "args": ["mask"], "resources": guaranteed("6")}],
        "containers": [{"name": "d", "resources": guaranteed("4")}],
    }
    node.add("pod", guaranteed("4"), {"numapin.io/scope": "pod"}, more)
    masks = [node.first_mask("pod", container) for container in "icd"]
    assert masks[0] <= masks[1] | masks[2] == NODE_1


def test_either_side_may_restart(node, host):
    node.add("early", guaranteed("2"))
    node.add("gone", guaranteed("2"))
    early = node.first_mask("early")
    node.first_mask("gone")
    host.run("systemctl stop numapin")
    pod = node.cgroup("gone").rpartition("/")[0]
    node.remove("gone")
    node.add("late", guaranteed("2"))
    assert len(node.first_mask("late")) > 2
    node.wait_for(f"[ ! -e {pod} ]")
    start_daemon(node)
    node.wait_for(f"grep -q '\"active\"' /run/numapin/claims/{name('late')}.json")
    assert host.mask(node.pid("late")) == host.cpus(name("late"))
    assert [w["name"] for w in host.numapin("status")["workloads"]] == [name("early"), name("late")]

    host.run("systemctl restart test-containerd")
    await_link(node)
    node.add("after", guaranteed("2"))
    assert node.first_mask("after") == host.cpus(name("after"))
    assert host.mask(node.pid("early")) == early


def test_audit_agrees_with_a_static_kubelet_and_catches_drift(host):
    settings = {
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": "0,1",
        "topologyManagerPolicy": "single-numa-node",
        "memoryManagerPolicy": "Static",
        "reservedMemory": [{"numaNode": 0, "limits": {"memory": "100Mi"}}],
    }
    host.configure("[kubernetes]\nnri = true\n")

    def findings(*checks, source=""):
        view = host.run(f"numapin audit --json {source}", check=False).json()
        return [
            (f["severity"], f["subject"], f["check"])
            for f in view["findings"]
            if f["check"] in checks
        ]

    with Node(host).running(**settings) as node:
        start_daemon(node)
        node.add("whole", guaranteed("2"))
        node.add("burstable", BURSTABLE)
        cpus = node.first_mask("whole")
        node.first_mask("burstable")
        node.wait_for(
            f"[ $(cat {node.cgroup('burstable')}/cpuset.cpus.effective) = {EVERYTHING - cpus} ]"
        )
        assert host.numapin("status")["workloads"] == []  # the plugin leaves its pods alone
        state = host.run("cat /var/lib/kubelet/cpu_manager_state").json()
        assert list(state["entries"].values()) == [{"c": str(cpus)}]
        view = host.numapin("audit")
        assert {p["name"]: p["cpus"] for p in view["pinned"]}["default/whole-lab/c"] == str(cpus)
        assert view["kubelet"]["cpu_manager_policy"] == "static"
        assert findings("kubelet", "stale", "unpinned", "neighbours") == [
            ("warning", "default/whole-lab/c", "neighbours"),
            ("note", "default/burstable-lab/c", "unpinned"),
        ]

        host.run(
            f"echo 8-9 > {node.cgroup('whole')}/cpuset.cpus; numapin snapshot -o /run/test/node.tgz"
        )
        drifted = [("error", "default/whole-lab/c", "kubelet")]
        assert (
            findings("kubelet")
            == findings("kubelet", source="--from /run/test/node.tgz")
            == drifted
        )


def test_an_api_server_accepts_the_topology_and_sees_a_claim(host, tmp_path):
    path = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"

    def free_cpus():
        status, body = api.call("GET", f"{path}/lab")
        zones = json.loads(body)["zones"] if status == 200 else []
        return [r["available"] for zone in zones for r in zone["resources"] if r["name"] == "cpu"]

    with ApiServer(tmp_path).running("lab", "other") as api:
        api.apply("crd.yaml")
        api.apply("rbac.yaml")
        (host.folder / "port").write_text(str(api.port))
        host.run(f"ip address replace 10.0.2.15/24 dev {FAR_PF}")
        host.write("/etc/numapin/kubeconfig", api.kubeconfig("lab", API_SERVER))
        host.configure('[kubernetes]\nkubeconfig = "/etc/numapin/kubeconfig"\n')
        host.run("systemctl start numapin")
        api.until(lambda: free_cpus() == ["7", "8"])
        host.start_placed("a", f"--cpus 6 --near {PF}")
        api.until(lambda: free_cpus() == ["7", "2"], 30)
        host.end("a")
        api.until(lambda: free_cpus() == ["7", "8"], 30)

        assert [api.call(verb, f"{path}/lab", user="lab")[0] for verb in ("GET", "DELETE")] == [
            403,
            403,
        ]
        host.write("/run/test/other", api.kubeconfig("other", API_SERVER))
        refused = host.numapin("export --format nrt --kubeconfig /run/test/other", status=3)
        assert "only its own topology" in refused["error"]
