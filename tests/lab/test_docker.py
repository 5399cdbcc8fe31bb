"""Debian's Docker and Compose, through numapin's runtime."""

import pytest

from numapin.model.idset import IdSet
from tests.lab.vm import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.slow, pytest.mark.shapes("docker")]

COMPOSE = """
name: t
x-common: &common {image: workload, command: /workload mask buffer 4 sleep, network_mode: none,
                   runtime: numapin, restart: always, stop_grace_period: 1s}
services:
  one: {<<: *common, annotations: {numapin.io/name: one, numapin.io/cpus: "2"}}
  two: {<<: *common, annotations: {numapin.io/name: two, numapin.io/cpus: "1"}, scale: 2}
"""
PLAIN = "docker run --rm --network none"


def active(host):
    claims = host.numapin("status")["workloads"]
    return {one["name"]: IdSet.parse(one["cpus"]) for one in claims if one["state"] == "active"}


def first_mask(host):
    """As the latest start of the service `one` printed it."""
    return IdSet.parse(host.run("docker logs --tail 1 t-one-1").out)


def test_compose_and_a_unit_share_the_host_through_a_restart_and_a_removal(host):
    host.write("/etc/docker/daemon.json", '{"bridge": "none", "iptables": false}')
    host.write("/run/test/compose.yaml", COMPOSE)
    host.write("/run/test/build/Dockerfile", 'FROM workload\nRUN ["/workload", "mask"]')
    host.run(
        """numapin docker --default; systemctl restart docker; systemctl start numapin
        tar -C /usr/local/bin -c workload | docker import - workload""",
        timeout=400,
    )
    host.run("docker create --name pinned --cpuset-cpus 1 workload /workload mask")
    assert (
        "Docker's stopped container" in host.run("numapin plan --json --cpus 64", check=False).out
    )
    host.run("docker rm pinned")
    host.service("u")
    host.numapin("place u --unit test-u --cpus 2")
    host.run("docker compose -f /run/test/compose.yaml up -d", timeout=600)
    grants = active(host)
    assert len(grants) == 4 and len(IdSet.union(grants.values())) == 6
    assert first_mask(host) == grants["one"]
    assert host.numapin("verify --for 0")["verdict"] == "ok"

    refused = host.run(
        f"{PLAIN} --annotation numapin.io/cpus=64 workload /workload mask", check=False
    )
    assert "numapin: cannot place" in refused.err and "needs 64 CPUs" in refused.err
    other = IdSet.parse(host.run(f"{PLAIN} workload /workload mask").out)
    assert other == IdSet.parse("0-7") - IdSet.union(grants.values())
    host.run("DOCKER_BUILDKIT=0 docker build -q --network none /run/test/build", timeout=300)

    host.run("systemctl restart docker", timeout=600)
    assert active(host) == grants and host.numapin("verify --for 0")["verdict"] == "ok"

    host.write("/run/test/prerm", (PROJECT / "packaging/debian/prerm").read_text())
    host.run(
        "systemctl stop numapin; sh /run/test/prerm remove; docker restart t-one-1", timeout=300
    )
    assert not active(host) and first_mask(host) == IdSet.parse("0-7")
    host.run(
        "docker compose -f /run/test/compose.yaml down; systemctl stop docker.socket docker",
        timeout=300,
    )
