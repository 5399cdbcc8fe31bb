"""pip install, from a wheel and from a git URL, far from the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROJECT = Path(__file__).parents[1]


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_numapin_has_its_core_and_its_probes(tmp_path, machine, source):
    copy, elsewhere = tmp_path / "copy", tmp_path / "elsewhere"
    ignored = shutil.ignore_patterns(".*", "build", "*.so", "*.egg-info", "__pycache__")
    shutil.copytree(PROJECT, copy, symlinks=True, ignore=ignored)
    if source == "wheel":
        run(
            sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, cwd=copy
        )  # by way of the sdist
        (target,) = tmp_path.glob("*.whl")
    else:
        for command in (
            "init",
            "add .",
            "-c user.name=test -c user.email=test@localhost commit -m test",
        ):
            run("git", *command.split(), cwd=copy)
        target = f"git+file://{copy}"
    run(sys.executable, "-m", "venv", elsewhere, cwd=tmp_path)
    run("bin/pip", "install", target, cwd=elsewhere)
    shutil.rmtree(copy)

    view = json.loads(
        run(
            "bin/numapin",
            "plan",
            "--json",
            "--cpus",
            6,
            "--from",
            machine.times(2).root,
            cwd=elsewhere,
        )
    )
    assert view["workloads"][0]["mems"] == "0-1"
    probes = run(
        "bin/python",
        "-c",
        "from numapin.probe import with_libbpf; from numapin.probe.loader import SOURCES; print(SOURCES)",
        cwd=elsewhere,
    )
    for probe in (PROJECT / "bpf").iterdir():
        assert (Path(probes.strip()) / probe.name).read_text() == probe.read_text()
    assert b"tp_btf/sched_switch" in (Path(probes.strip()) / "probes.bpf").read_bytes()
    run("bin/numapin", "config", "init", "--config", "config.toml", cwd=elsewhere)
