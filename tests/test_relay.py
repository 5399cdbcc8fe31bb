"""The container hook's C programs, under sanitizers, between stand-ins."""

import json
import socket
import subprocess
import threading
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[1] / "packaging/relay.c"
STRICT = "-std=c11 -Wall -Wextra -Wshadow -Wconversion -Werror -O1 -fsanitize=address,undefined -fno-sanitize-recover=all"
LARGE = bytes(range(1, 256)) * 4000


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relay")
    (folder / "numapin").write_text('#!/bin/sh\necho "$@"; cat; exit 7')
    (folder / "numapin").chmod(0o755)
    places = ['-DSOCKET_PATH="hook.sock"', '-DPROGRAMS="./absent","./numapin"']
    subprocess.run(["cc", *STRICT.split(), *places, SOURCE, "-o", folder / "relay"], check=True)
    return folder


def relay(folder, reply):
    """What the relay did, and what a daemon that gives this reply was sent."""
    calls = []

    def daemon():
        with listener.accept()[0] as connection, connection.makefile("rb") as stream:
            calls.append(stream.read())
            connection.sendall(reply)

    (folder / "hook.sock").unlink(missing_ok=True)
    with socket.create_server(str(folder / "hook.sock"), family=socket.AF_UNIX) as listener:
        if reply is None:
            listener.close()
        else:
            threading.Thread(target=daemon).start()
        done = subprocess.run(
            ["./relay", "oci", "a b"], input=LARGE, capture_output=True, cwd=folder
        )
    return (done.returncode, done.stdout, done.stderr), calls


def test_a_call_and_its_reply_pass_whole(folder):
    done, calls = relay(folder, b"0" + LARGE + b"\0")
    assert done == (0, LARGE, b"") and calls == [b"\0".join([bytes(folder), b"oci", b"a b", LARGE])]
    assert relay(folder, b"1refused\n\0")[0] == (1, b"", b"refused\n")


@pytest.mark.parametrize("reply", [None, b"", b"0cut short"])
def test_without_a_whole_reply_numapin_itself_gets_the_call(folder, reply):
    assert relay(folder, reply)[0] == (7, b"hook oci a b\n" + LARGE, b"")


@pytest.fixture(scope="module")
def wrapper(tmp_path_factory):
    """Docker's runtime, before a stand-in runc. The stand-in relay refuses the id "big"."""
    folder = tmp_path_factory.mktemp("runtime")
    refusal = """[ $2 != big ] || { echo 'no "room"\\' >&2; exit 1; }"""
    for name, text in (("relay", f'{refusal}\necho "$@"; cat'), ("runtime.next", 'echo runc "$@"')):
        (folder / name).write_text(f"#!/bin/sh\n{text}")
        (folder / name).chmod(0o755)
    flags = [*STRICT.split(), f'-DRELAY="{folder}/relay"', "-o", folder / "runtime"]
    subprocess.run(["cc", *flags, SOURCE.with_name("runtime.c")], check=True)
    (config := folder / "create/config.json").parent.mkdir()

    def run(words, text='{"numapin.io/cpus": "2"}'):
        config.write_text(text)
        command = [folder / "runtime", "--log", "log", *words.split()]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
        return done.stdout.strip() or (folder / "log").read_text(), config.read_text().removesuffix(
            text
        )

    return run


@pytest.mark.parametrize(
    ("words", "added"),
    [
        ("--root create --systemd-cgroup create --bundle create --pid-file p id", "docker id\n"),
        ("create --bundle=create id", "docker id\n"),
        ("--root create delete --bundle create id", ""),
        ("start create", ""),
    ],
)
def test_the_wrapper_rewrites_only_what_is_created_with_annotations(wrapper, words, added):
    assert wrapper(words) == (f"runc --log log {words}", added)
    assert wrapper(words, '{"annotations": {}}') == (f"runc --log log {words}", "")


def test_the_wrapper_logs_a_refusal_as_containerd_reads_it(wrapper):
    logged, added = wrapper("create -b create big")
    assert json.loads(logged) == {"level": "error", "msg": 'no "room"\\ '} and not added
