import json

import pytest

from tests.machines import GI


def container(name="app", cpu=None, memory="200Mi", requests=None, **more):
    limits = {"cpu": cpu, "memory": memory} if cpu else {}
    return {
        "name": name,
        "resources": {"limits": limits | more.pop("limits", {}), "requests": requests},
        **more,
    }


def pod(*containers, inits=(), **metadata):
    spec = {"containers": containers, "initContainers": inits}
    return json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})


def test_the_cpu_manager_guides_pods_and_example(plan, machine, shared):
    machine.node(cores=8)
    paragraphs = (shared / "background/cpu-manager.txt").read_text().split("\n\n")
    pods = [text for text in paragraphs if text.startswith(("spec:", "apiVersion:"))]
    assert [plan("", text).first["qos"] for text in pods] == [
        "BestEffort",
        "Burstable",
        "Guaranteed",
        "Guaranteed",
    ]
    view = plan("", pods[0], pods[1], pods[3], config='[cpu]\nreserved = "0,1"').json
    assert [workload["cpus"] for workload in view["workloads"]] == ["0-1,3-7", "0-1,3-7", "2"]
    assert view["shared_cpus"] == "0-1,3-7"


@pytest.mark.parametrize(
    ("containers", "qos", "exclusive", "reason"),
    [
        ([container(cpu="2000m")], "Guaranteed", True, "equal"),
        ([container(cpu=1.5)], "Guaranteed", False, "equal"),
        ([container(cpu=0.5), container("b", 0.5)], "Guaranteed", False, "equal"),
        ([container(cpu=2, requests={"cpu": 1})], "Burstable", False, "app requests less cpu"),
        ([container(cpu=2), container("log")], "Burstable", False, "log has no cpu limit"),
        ([container(limits={"ephemeral-storage": "1Gi"})], "BestEffort", False, "no container"),
    ],
)
@pytest.mark.parametrize("scope", ["container", "pod"])
def test_qos_classes(plan, machine, containers, qos, exclusive, reason, scope):
    machine.node()
    placed = plan(f"--scope {scope}", pod(*containers)).first
    assert (placed["qos"], placed["exclusive"]) == (qos, exclusive) and reason in placed[
        "qos_reason"
    ]


def test_pod_scope_keeps_containers_on_one_node(plan, machine):
    machine.times(2)
    manifest = pod(container("a", 2), container("b", 2))
    assert plan("", manifest).first["mems"] == "0-1"
    placed = plan("--scope pod", manifest).first
    assert [placed["cpus"], *(part["cpus"] for part in placed["containers"])] == [
        "4-7",
        "4-5",
        "6-7",
    ]
    annotated = pod(container("a", 2), container("b", 2), annotations={"numapin.io/scope": "pod"})
    assert plan("", annotated).first["mems"] == "1"


@pytest.mark.parametrize("scope", ["container", "pod"])
def test_init_containers_are_reused_and_sidecars_are_not(plan, machine, scope):
    machine.node(cores=8)
    inits = [container("side", 1, "1Gi", restartPolicy="Always"), container("init", 3, "2Gi")]
    placed = plan(f"--scope {scope}", pod(container("app", 2, "1Gi"), inits=inits)).first
    assert [placed["cpus"], *(part["cpus"] for part in placed["containers"])] == [
        "1-4",
        "1",
        "2-4",
        "2-3",
    ]
    assert placed["memory"][0]["size_bytes"] == 3 * GI


def test_an_init_container_uses_the_cpus_of_its_pod_where_a_device_draws_that(plan, machine):
    machine.times(2).gpus(1)
    app = container("app", 2, limits={"nvidia.com/gpu": 1})
    config = '[pools.gpu]\ndriver = "nvidia"'
    placed = plan("", pod(app, inits=[container("init", 1)]), config=config).first
    assert (placed["mems"], placed["cpus"]) == ("1", placed["containers"][1]["cpus"])


def test_hugepages_and_extended_resources(plan, machine):
    machine.times(2, pages={GI: 2}).gpus(1).nic("eth0", 1, 1, vfs=2)
    config = '[pools.gpu]\ndriver = "nvidia"\n[pools.vf]\npf = "eth0"\nresource = "intel.com/sriov"'
    limits = {"hugepages-1Gi": "2Gi", "nvidia.com/gpu": 1, "intel.com/sriov": "2"}
    placed = plan("", pod(container(cpu=2, limits=limits)), config=config).first
    assert (placed["mems"], len(placed["devices"]), len(placed["memory"])) == ("1", 3, 2)
    assert "container app: needs 9 CPUs" in plan("", pod(container(cpu=9))).first["reason"]


MANY = """
apiVersion: v1
kind: Service
metadata: {name: ignored}
spec: {ports: [{port: 80}]}
---
kind: Deployment
metadata: {name: web}
spec:
  replicas: 3
  template:
    spec: &pod
      containers: [{name: nginx, image: nginx}]
---
---
kind: List
items:
- kind: CronJob
  metadata: {name: nightly, namespace: other}
  spec: {jobTemplate: {spec: {template: {spec: {<<: *pod}}}}}
- kind: LimitRange
  metadata: {namespace: default}
  spec:
    limits: [{type: Container, default: {cpu: 1, memory: 512Mi}}]
"""


def test_wrapped_pods_and_limit_range_defaults(plan, machine):
    machine.node()
    view = plan("", MANY).json["workloads"]
    assert [(w["name"], w["qos"], w["exclusive"]) for w in view] == [
        ("web", "Guaranteed", True),
        ("nightly", "BestEffort", False),
    ]


def test_a_misspelt_kind_is_not_passed_over(plan, machine):
    machine.node()
    assert len(plan("", MANY.replace("Deployment", "Deploymnt")).json["workloads"]) == 2
    assert "'LimitRange'?" in plan("", MANY.replace("LimitRange", "LimitRanges")).err
    assert "cpus: has no value" in plan("", "cpus:\nmemory: 1Gi").err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            "resource: {}",
            "w0:4: spec.containers[0].resource: unknown key\nhint: did you mean 'resources'?",
        ),
        ("resources: {limit: {cpu: 1}}", "did you mean 'limits'?"),
        ("resources: {limits: {cpus: 1}}", "did you mean 'cpu'?"),
        ("resources: {limits: {memory: 200m}}", "you probably mean 200Mi"),
        ("resources: {limits: {cpu: 1}, requests: {cpu: 2}}", "above its limit"),
        ("limits: {cpu: 1}", "belongs under resources"),
    ],
)
def test_mistakes_in_a_manifest(plan, machine, body, message):
    machine.node()
    result = plan("", f"spec:\n  containers:\n  - name: a\n    {body}\n")
    assert result.status == 2 and message in result.err
