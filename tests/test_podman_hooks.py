"""The drop-in that leads podman to our hook. The lab has podman itself."""

import runpy
from pathlib import Path

import pytest
import tomli

SCRIPT = Path(__file__).parents[1] / "packaging/podman_hooks.py"
OURS = "/usr/share/numapin/hooks.d"


@pytest.fixture
def hooks_dir(tmp_path, file, monkeypatch):
    """Runs the script beside a podman of this version. Returns the setting that it leaves."""
    main, drop_in = runpy.run_path(SCRIPT)["main"], tmp_path / "conf.d/90-numapin.conf"
    main.__globals__.update(CONFIGS=[tmp_path / "containers.conf"], DROP_IN=drop_in)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def run(version, action="add"):
        if version:
            file("bin/podman", f"#!/bin/sh\necho podman version {version}").chmod(0o755)
        main([action])
        return tomli.loads(drop_in.read_text())["engine"]["hooks_dir"] if drop_in.exists() else None

    return run


def test_nothing_is_written_without_podman_or_left_after_removal(hooks_dir):
    assert hooks_dir(None) is None
    assert hooks_dir("5.4.2") == [OURS, {"append": True}]
    assert hooks_dir("5.4.2", "remove") is None


def test_a_podman_that_cannot_append_keeps_its_other_folders(hooks_dir, file):
    assert hooks_dir("4.3.1") == ["/usr/share/containers/oci/hooks.d", OURS]
    file("containers.conf", '[engine]\nhooks_dir = ["/opt/a"]')
    assert hooks_dir("4.3.1") == ["/opt/a", OURS]
    file("conf.d/50-gpu.conf", '[engine]\nhooks_dir = ["/opt/b"]')
    assert hooks_dir("4.3.1") == ["/opt/b", OURS]
