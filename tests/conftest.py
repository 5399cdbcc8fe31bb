import os
from pathlib import Path

import pytest

from numapin.cli.main import main
from tests.machines import Sysfs
from tests.outcome import Outcome
from tests.sim.server import Server

SHARED = Path(__file__).parents[2] / "shared"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"in CI a skip is a failure: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def shared():
    if not (SHARED / "kubelet").is_dir():
        pytest.skip("the public test files are not in ../shared")
    return SHARED


@pytest.fixture
def cli(capsys):
    """Runs numapin in this process. Text is split at spaces; anything else is one argument."""

    def run(*parts):
        words = [w for part in parts for w in (part.split() if type(part) is str else [str(part)])]
        status = main(words)
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def file(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def machine(tmp_path):
    return Sysfs(tmp_path / "machine")


@pytest.fixture
def plan(cli, file, machine):
    """Plans on `machine`. Each of `files` is the text of a request file."""

    def run(flags="", *files, config=""):
        paths = (part for n, text in enumerate(files) for part in ("-f", file(f"w{n}", text)))
        return cli(
            "plan --json --from",
            machine.root,
            "--config",
            file("config.toml", config),
            *paths,
            flags,
        )

    return run


@pytest.fixture
def server():
    with Server() as simulated:
        yield simulated
