"""podman with crun, on an image that holds nothing but the lab's workload."""

import pytest

from numapin.model.idset import IdSet
from tests.lab.host import PF

pytestmark = pytest.mark.lab
RUN = "podman run --network none -v /run/test:/run/test"


@pytest.fixture
def podman(host):
    host.import_image()
    yield host
    host.remove_containers()


def annotations(**keys):
    return " ".join(f"--annotation numapin.io/{key}={value}" for key, value in keys.items())


def test_a_container_is_placed_first_and_keeps_its_grant(podman):
    host = podman
    host.run("systemctl start numapin")
    before = host.state()
    request = annotations(name="c", cpus=2, vfs=f"{PF}=1", netns="true")
    host.run(f"{RUN} -d --name c {request} workload /workload mask buffer 4 sleep")
    cpus, pid = host.cpus("c"), host.run("podman inspect -f '{{.State.Pid}}' c").out
    assert cpus <= IdSet.parse("8-15") and not cpus & host.mask(1)
    assert f"NUMAPIN_CPUS={cpus}\0" in host.read(f"/proc/{pid}/environ")
    assert f"{PF}v0" in host.read(f"/proc/{pid}/net/dev") and host.netdev("c") == ""

    host.service("u")
    host.numapin(f"place u --unit test-u --cpus 2 --near {PF}")
    assert not cpus & host.cpus("u")
    assert {name: report.failed for name, report in host.verify().items()} == {"c": {}, "u": {}}
    assert host.numapin("verify --unit test-u --for 0")["workloads"][0]["name"] == "u"
    host.run("systemctl stop test-u; podman stop --time 0 c")
    host.wait_for("grep -q '\"idle\"' /run/numapin/claims/c.json")
    assert host.netdev("c") == f"{PF}v0"
    assert not cpus & IdSet.parse(
        host.run(f"numapin run --cpus 6 --near {PF} -- workload mask").out
    )

    host.run("podman start c")
    host.wait_for("[ $(podman logs c | wc -l) = 2 ]")
    assert [IdSet.parse(line) for line in host.run("podman logs c").out.split()] == [cpus, cpus]
    host.run("podman rm --force --time 0 c")
    host.wait_for("[ ! -e /run/numapin/claims/c.json ]", 40)
    host.assert_as_it_was(before)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"cpus": 64}, "needs 64 CPUs"),
        pytest.param({"cpu": 1}, "did you mean", marks=pytest.mark.slow),
    ],
    ids=["refused", "misspelt"],
)
def test_a_refused_container_does_not_start_and_podman_says_why(podman, keys, reason):
    result = podman.run(
        f"{RUN} --rm {annotations(**keys)} workload /workload ready /run/test/started", check=False
    )
    assert result.status != 0 and reason in result.err
    podman.run("[ ! -e /run/test/started ]")


@pytest.mark.slow
def test_building_and_other_hooks_work_beside_ours_which_plain_containers_never_start(podman):
    theirs = '{"version": "1.0.0", "hook": {"path": "/usr/bin/touch", "args": ["touch", "/run/test/theirs"]}, "when": {"always": true}, "stages": ["createRuntime"]}'
    podman.write("/run/test/hooks/theirs.json", theirs)
    podman.write("/run/test/image/Containerfile", 'FROM localhost/workload\nRUN ["/workload"]\n')
    podman.write("/etc/containers/containers.conf", '[engine]\nhooks_dir = ["/run/test/hooks"]\n')
    relay = "/usr/libexec/numapin/relay"
    try:
        podman.run("podman build --no-cache --network none -q /run/test/image")
        podman.run(f"mount --bind /usr/bin/false {relay}; rm -f /run/test/theirs")
        podman.run(f"{RUN} --rm workload /workload; [ -e /run/test/theirs ]")
        assert podman.run(f"{RUN} --rm {annotations(cpus=1)} workload /workload", False).status
    finally:
        podman.run(f"rm /etc/containers/containers.conf; umount {relay}")


@pytest.mark.slow
def test_an_engine_without_hooks(podman):
    host = podman
    reserved = host.numapin("place p --cpus 2")
    assert reserved["state"] == "idle" and host.numapin("place p --cpus 2")["changed"] is False
    host.run(
        f"{RUN} -d --name plain $(numapin env p --format podman) workload /workload mask sleep"
    )
    assert IdSet.parse(host.run("podman logs plain").out) == IdSet.parse(reserved["cpus"])
    pid = host.run("podman inspect -f '{{.State.Pid}}' plain").out
    assert "in a container" in host.numapin(f"place p --pid {pid} --cpus 1", status=2)["error"]
    placed = host.numapin("place p --container plain")
    assert (
        placed["partition"] == "root" and str(host.mask(pid)) == placed["cpus"] == reserved["cpus"]
    )
    pinned = host.numapin("audit")["pinned"]
    assert [one["cpus"] for one in pinned if one["kind"] == "container"] == [placed["cpus"]]
    host.numapin("release p")
    assert len(host.mask(1)) == 16

    host.run(f"{RUN} -d --name late workload /workload sleep")
    late = host.numapin("place q --container late --cpus 1")
    assert str(host.mask("$(podman inspect -f '{{.State.Pid}}' late)")) == late["cpus"]
