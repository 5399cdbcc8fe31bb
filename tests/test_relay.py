"""The container hook's C program, under sanitizers, between a stand-in daemon and a stand-in numapin."""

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
