"""Docker's containers, and the command that tells Docker of our runtime."""

import json
import os
import shutil

import pytest

from numapin.cli import docker as command
from numapin.integrations.oci.docker import LINK, pinned_containers
from numapin.lifecycle.containers import answer_hook
from numapin.model.errors import Refused
from numapin.model.idset import IdSet
from numapin.verify.recorder import Recorder


def test_replicas_get_a_grant_each_and_keep_it_until_they_are_removed(server):
    def start(letter, cpus=2):
        (folder := server.folder / "containers" / (letter * 64)).mkdir(parents=True, exist_ok=True)
        annotations = {"numapin.io/name": "web", "numapin.io/cpus": str(cpus)}
        config = {"annotations": annotations, "mounts": [{"source": f"{folder}/hostname"}]}
        text = answer_hook(server.session, ("docker", folder.name), "/", json.dumps(config))
        name = json.loads(text)["hooks"]["createRuntime"][0]["args"][-1]
        server._create_runtime(process := server.plain_container(letter), name, annotations)
        return process

    first, second = start("a"), start("b")
    cpus = second.mask
    assert list(server.claims()) == ["web", "web-bbbbbbbbbbbb"] and not first.mask & cpus
    for process in (first, second):
        server.host.kill(process)
    shutil.rmtree(server.folder / "containers" / ("a" * 64))
    assert start("b").mask == cpus and list(server.claims()) == ["web-bbbbbbbbbbbb"]
    with pytest.raises(Refused, match="needs 64 CPUs"):
        start("c", 64)


def pin_of_docker(tree, letter, cpus, root="var/lib/docker"):
    settings = {"CpusetCpus": cpus, "LogConfig": {"token": "secret"}}
    tree.put(f"{root}/containers/{letter * 64}/hostconfig.json", json.dumps(settings))


def test_a_stopped_container_keeps_the_cpus_that_it_is_pinned_to(server):
    tree = server.host.tree
    tree.put("etc/docker/daemon.json", '{"data-root": "/srv/docker", "password": "secret"}')
    pin_of_docker(tree, "a", "2-7", "srv/docker")
    pin_of_docker(tree, "b", "", "srv/docker")
    tree.put(f"srv/docker/containers/{'c' * 64}/hostconfig.json", "{")
    assert str(server.place("w", "--cpus 6").mask) == "8-13"
    assert "Docker's stopped container aaaaaaaaaaaa" in server.command("plan --json --cpus 4").out
    recorder = Recorder(tree)
    assert pinned_containers(recorder) == {"a" * 64: IdSet.parse("2-7")}
    for path in ("etc/docker/daemon.json", f"srv/docker/containers/{'a' * 64}/hostconfig.json"):
        assert "secret" not in recorder.read(path)


def test_a_container_that_was_given_a_reservation_is_no_neighbour_of_it(server):
    server.command("place cache --cpus 2")
    pin_of_docker(server.host.tree, "a", str(server.claims()["cache"].placement.cpus))
    assert "Docker" not in server.command("plan --json --cpus 64").out


@pytest.fixture
def set_up(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "LINK", str(tmp_path / "link"))
    monkeypatch.setattr(command, "WRAPPER", shutil.which("true"))
    return lambda path, flags="--next sh": cli("docker --json --file", path, flags)


def test_the_command_keeps_the_rest_of_the_file_and_changes_nothing_twice(set_up, file, tmp_path):
    theirs = {"debug": True, "runtimes": {"nvidia": {"path": "n", "args": []}}}
    path = file("daemon.json", "\ufeff" + json.dumps(theirs))
    path.chmod(0o600)
    assert set_up(path).json["changed"] and not set_up(path, "").json["changed"]
    theirs["runtimes"]["numapin"] = {"path": LINK}
    assert json.loads(path.read_text()) == theirs and path.stat().st_mode & 0o777 == 0o600
    assert os.readlink(tmp_path / "link.next") == shutil.which("sh")
    assert (
        set_up(path, "--default").status == 0 and '"default-runtime": "numapin"' in path.read_text()
    )


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("{,}", ""),
        ("[]", ""),
        ('{"runtimes": 1}', ""),
        ('{"default-runtime": "nvidia"}', "--default"),
        ("{}", "--next true"),
        ("{}", "--next absent-runtime"),
    ],
)
def test_a_refused_set_up_changes_nothing(set_up, file, tmp_path, text, flags):
    path = file("daemon.json", text)
    assert set_up(path, f"--next sh {flags}").status == 2
    assert path.read_text() == text and os.listdir(tmp_path) == ["daemon.json"]
