"""Provider trees, against a real Placement service on loopback."""

import random
import socket
import time
from collections import Counter

import pytest

from numapin.integrations.http_client import Client
from numapin.integrations.openstack.placement import synchronise
from numapin.integrations.openstack.provider_tree import export, uuid_of
from numapin.model.config import Identity
from numapin.model.endpoint import Endpoint
from numapin.model.hosts import HostState
from numapin.plan.candidates import Candidates, query_for
from numapin.plan.planner import Planner
from numapin.plan.providers import ProviderTree
from tests.guests import random_host
from tests.openstack.peers import HERE, python
from tests.servers import free_port, serving
from tests.test_fleet import random_request


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("placement"), free_port()
    (folder / "conf").write_text(
        "[api]\nauth_strategy = noauth2\n[placement_database]\nsync_on_startup = true\n"
        f"connection = sqlite:///{folder}/db\nsqlite_synchronous = false\n"
    )
    command = [python(), HERE / "serve_placement.py", folder / "conf", str(port)]
    with serving(command, folder / "log") as process:
        while True:
            assert process.poll() is None, (folder / "log").read_text()
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", port)):
                    break
            time.sleep(0.2)
        yield Endpoint(f"http://127.0.0.1:{port}", "admin")


def client(service):
    return Client(service, {"X-Auth-Token": "admin", "OpenStack-API-Version": "placement 1.36"})


def test_its_candidates_are_ours(service):
    rng, trees, seen = random.Random(5), [], Counter()
    for number in range(8):
        machine, config, holdings = random_host(rng)
        config = config._replace(host=Identity(traits=("CUSTOM_ODD",) * (number % 2)))
        holdings = [holding._replace(ours=number % 3 > 0) for holding in holdings]
        host = HostState(f"h{number}", machine, config, tuple(holdings))
        assert synchronise(service, export(host))
        trees.append(ProviderTree(host, Planner(machine, config).inventory))
    for _ in range(120):
        request = random_request(rng)
        trait = rng.choice(
            [{}, {}, {"trait:CUSTOM_ODD": "required"}, {"trait:CUSTOM_ODD": "forbidden"}]
        )
        query = query_for(request._replace(spec={**request.spec, **trait}))
        if not query.text() or len(query.groups) > 4:
            continue
        ours = set()
        for tree in (tree for tree in trees if not Candidates(tree.providers, query).lack()):
            for choice in Candidates(tree.providers, query).choices():
                amounts = Counter()
                for at, group in zip(choice, query.groups, strict=True):
                    amounts.update(
                        {
                            (uuid_of(tree.providers[at].name), r): n
                            for r, n in group.resources.items()
                        }
                    )
                ours.add(frozenset(amounts.items()))
        reply = client(service).call("GET", f"/allocation_candidates?{query.text()}")
        theirs = {
            frozenset(
                ((uuid, r), n)
                for uuid, held in one["allocations"].items()
                for r, n in held["resources"].items()
            )
            for one in reply["allocation_requests"]
        }
        assert ours == theirs, query.text()
        seen.update(queries=1, empty=not ours, candidates=len(ours))
    print(dict(seen))
    assert seen["queries"] > 60 and seen["empty"] and seen["candidates"] > 1000


def test_it_follows_a_host_through_changes_and_spares_other_consumers(service):
    rng, api, root = random.Random(6), client(service), uuid_of("changing")
    for _ in range(6):
        machine, config, holdings = random_host(rng)
        view = export(HostState("changing", machine, config, tuple(holdings)))
        assert synchronise(service, view) and not synchronise(service, view)
        listed = api.call("GET", f"/resource_providers?in_tree={root}")["resource_providers"]
        assert {
            p["name"]: api.call("GET", f"/resource_providers/{p['uuid']}/usages")["usages"]
            for p in listed
        } == {p["name"]: p["usages"] for p in view["resource_providers"]}
    held = {uuid_of("changing:node0"): {"resources": {"VCPU": 1}}}
    other = {"allocations": held, "project_id": "p", "user_id": "u", "consumer_generation": None}
    api.call("PUT", path := f"/allocations/{uuid_of('another')}", other)
    assert not synchronise(service, view) and api.call("GET", path)["allocations"]
    api.call("DELETE", path)


def test_the_command(service, cli, machine, file):
    machine.times(2).nic("eth0", 1, 1, vfs=2)
    command = ("export --json --from", machine.root, "--url", service.url)
    assert "401" in cli(*command).json["error"]
    assert [
        cli(*command, "--token-file", file("token", "admin\r\n")).json["changed"] for _ in "12"
    ] == [True, False]
    query = cli(
        "schedule --json", machine.root, "--cpus 2 --vf eth0=1 --policy single-numa-node"
    ).json
    reply = client(service).call("GET", f"/allocation_candidates?{query['candidates']['query']}")
    assert query["chosen"]["allocations"] in [
        one["allocations"] for one in reply["allocation_requests"]
    ]
