"""The scheduler's extender: alone, and under a real kube-scheduler and API server."""

import json
import sys
from collections import Counter
from unittest.mock import Mock

import pytest
import yaml

from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.integrations.kubernetes import api_server, nrt
from numapin.model.config import Config
from numapin.model.errors import HostCannot
from numapin.model.hosts import HostState
from numapin.model.idset import IdSet
from numapin.model.placement import Holding
from numapin.service import extender_server
from numapin.service.extender import Extender
from tests.lab.kubernetes import ApiServer, tools
from tests.lab.vm import PROJECT
from tests.servers import free_port, serving


@pytest.fixture
def topology(machine):
    """Of two nodes, with CPUs 0-7 and 8-15. CPU 0 is reserved."""
    hardware = read_machine(Folder(str(machine.times(2, cores=8, memory=64 << 30).root)))

    def of(name, **held):
        holdings = tuple(Holding(holder, IdSet.parse(cpus)) for holder, cpus in held.items())
        return nrt.topology(HostState(name, hardware, Config(), holdings))

    return of


def pod(name, *cpus, node=None, **annotations):
    containers = [
        {"name": f"c{n}", "image": "i", "resources": {"limits": {"cpu": str(cpu), "memory": "1Gi"}}}
        for n, cpu in enumerate(cpus)
    ]
    notes = {f"numapin.io/{key}": value for key, value in annotations.items()}
    metadata = {"name": name, "namespace": "default", "uid": name, "annotations": notes}
    return {"metadata": metadata, "spec": {"containers": containers, "nodeName": node}}


def refusals(extender, one, *names):
    return extender.filter({"Pod": one, "NodeNames": list(names)})["FailedNodes"]


def bind(extender, name, node):
    call = {"PodNamespace": "default", "PodName": name, "PodUID": name, "Node": node}
    return extender.bind(call).get("Error")


def test_a_bound_pod_counts_once_before_and_after_it_is_placed(topology):
    extender = Extender(None)
    extender.topology_changed(topology("n", old="1-7"), False)
    extender.pod_changed(first := pod("first", 3, 2, node="n"), False)
    for held in (
        {},
        {"default_first_c0": "8-10"},
        {"default_first_c0": "8-10", "default_first_": "11-12"},
        {"default_first_c0": "8-10", "default_first_c1": "11-12"},
    ):
        extender.topology_changed(topology("n", old="1-7", **held), False)
        assert not refusals(extender, pod("p", 3), "n")
        assert "container c0: needs 4 CPUs" in refusals(extender, pod("p", 4), "n")["n"]
    extender.topology_changed(topology("n", old="1-7"), False)
    extender.pod_changed(first, True)
    assert not refusals(extender, pod("p", 8), "n")


def test_of_two_pods_filtered_for_one_place_only_the_first_is_bound(topology):
    def binder(namespace, name, uid, node):
        if name == "lost":
            raise HostCannot("no such pod")

    extender = Extender(binder)
    extender.topology_changed(topology("n"), False)
    assert not any(refusals(extender, pod(name, 8), "n") for name in ("lost", "a", "b"))
    assert "no such pod" in bind(extender, "lost", "n") and not bind(extender, "a", "n")
    assert "came first" in bind(extender, "b", "n") and "not filtered" in bind(extender, "c", "n")


def test_resources_of_a_whole_pod_count_for_its_first_container(topology):
    def whole(name, cpus, node=None):
        one = pod(name, node=node)
        limits = {"cpu": str(cpus), "memory": "1Gi"}
        one["spec"]["resources"] = {"limits": limits, "requests": limits}
        one["spec"]["containers"] = [{"name": "a"}, {"name": "b"}]
        return one

    extender = Extender(None)
    extender.topology_changed(topology("n", old="1-7"), False)
    extender.pod_changed(whole("first", 5, "n"), False)
    assert not refusals(extender, whole("p", 3), "n")
    assert "container a: needs 4 CPUs" in refusals(extender, whole("p", 4), "n")["n"]


def test_a_pod_may_be_near_a_container_that_is_bound_and_not_yet_placed(topology):
    extender, follower = Extender(None), pod("p", 2, near="workload:default_first_c0")
    extender.topology_changed(topology("n"), False)
    assert "is not placed" in refusals(extender, follower, "n")["n"]
    extender.pod_changed(pod("first", 2, node="n"), False)
    assert not refusals(extender, follower, "n")


def test_a_watch_lists_again_after_an_object_that_it_cannot_read(monkeypatch):
    def pages(*_):
        yield {"items": [{"metadata": {"uid": "u"}}]}

    monkeypatch.setattr(extender_server, "read_kubeconfig", str)
    monkeypatch.setattr(api_server, "pages", pages)
    monkeypatch.setattr(extender_server.time, "sleep", Mock(side_effect=[None, KeyboardInterrupt]))
    watch = extender_server.Watch("", "", "uid", Extender(None).pod_changed, None, Mock())
    with pytest.raises(KeyboardInterrupt):
        watch.follow("")
    assert watch.is_current.clear.call_count == 2


def test_what_is_unknown_of_a_node_stops_only_pods_that_depend_on_it(topology):
    extender, damaged = Extender(None), topology("damaged")
    damaged["metadata"]["annotations"][nrt.STATE] = "AAAA"
    extender.topology_changed(damaged, False)
    nodes = ("damaged", "silent")
    assert not refusals(extender, pod("shared", "500m"), *nodes)
    assert list(refusals(extender, pod("whole", 2), *nodes)) == ["damaged"]
    assert tuple(refusals(extender, pod("asks", 2, policy="restricted"), *nodes)) == nodes
    assert "did you mean" in refusals(extender, pod("p", 2, policy="restrictd"), *nodes)["silent"]


def test_an_aligned_place_outscores_a_crossed_one_and_the_strategy_orders_the_rest(topology):
    extender = Extender(None)
    for one in (
        topology("crossed", a="1-4", b="8-12"),
        topology("empty"),
        topology("used", a="1-11"),
    ):
        extender.topology_changed(one, False)

    def order(strategy):
        one = pod(strategy, 4, policy="best-effort", strategy=strategy)
        scores = extender.prioritize({"Pod": one, "NodeNames": ["crossed", "empty", "used"]})
        return [score["Host"] for score in sorted(scores, key=lambda score: -score["Score"])]

    assert order("pack") == ["used", "empty", "crossed"]
    assert order("spread") == ["empty", "used", "crossed"]


@pytest.mark.slow
def test_a_real_scheduler_sends_each_pod_where_it_aligns(topology, tmp_path):
    pods, port = "/api/v1/namespaces/default/pods", free_port()
    held = {"roomy": {"a": "1-3", "b": "8-11"}, "tight": {"a": "1-10"}, "full": {"a": "1-13"}}

    def create(path, body):
        assert (reply := api.call("POST", path, body))[0] == 201, reply

    def items(path):
        return json.loads(api.call("GET", path)[1])["items"]

    def nodes_of_pods():
        return Counter(one["spec"].get("nodeName") for one in items(pods))

    def submit(name, cpus):
        del (one := pod(name, cpus))["metadata"]["uid"]
        create(pods, one)

    with ApiServer(tmp_path).running() as api:
        api.apply("crd.yaml")
        api.apply("extender-rbac.yaml")
        api.until(lambda: api.call("GET", api_server.TOPOLOGIES)[0] == 200)
        create("/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
        for name, holdings in held.items():
            amounts = {"cpu": "64", "memory": "100Gi", "pods": "110"}
            create(
                "/api/v1/nodes", {"metadata": {"name": name}, "status": {"allocatable": amounts}}
            )
            node = json.loads(api.call("GET", f"/api/v1/nodes/{name}")[1])
            assert api.call("PUT", f"/api/v1/nodes/{name}", node | {"spec": {}})[0] == 200  # ready
            create(api_server.TOPOLOGIES, topology(name, **holdings))
        for user in ("admin", "numapin-extender"):
            (tmp_path / user).write_text(api.kubeconfig(user))
        config = yaml.safe_load((PROJECT / "packaging/kube-scheduler.yaml").read_text())
        config["clientConnection"]["kubeconfig"] = str(tmp_path / "admin")
        config["extenders"][0]["urlPrefix"] = f"http://127.0.0.1:{port}"
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        extender = f"-m numapin extender --port {port} --kubeconfig {tmp_path}/numapin-extender"
        scheduler = f"--config {tmp_path}/config --secure-port 0 --leader-elect=false"
        with (
            serving([sys.executable, *extender.split()], tmp_path / "extender.log"),
            serving([tools() / "kube-scheduler", *scheduler.split()], tmp_path / "scheduler.log"),
        ):
            submit("five", 5)  # roomy has 8 CPUs free, but 4 on each node
            api.until(lambda: nodes_of_pods() == {"tight": 1})
            for n in range(7):
                submit(f"burst{n}", 2)
            api.until(lambda: nodes_of_pods() == {"tight": 1, "roomy": 4, "full": 1, None: 2})
            api.until(
                lambda: any(
                    "numapin: container c0: needs 2 CPUs" in event["message"]
                    for event in items("/api/v1/namespaces/default/events")
                )
            )
            assert nodes_of_pods()[None] == 2
        assert not (tmp_path / "extender.log").read_text()
