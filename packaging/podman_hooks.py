#!/usr/bin/python3 -I
"""podman-hooks add|remove: tells podman where numapin's hook is, and keeps its other folders.

The hook needs the `precreate` stage, which only `podman run` knows. In the folder that all engines
share, a file with that stage fails every `podman build`, and stops CRI-O from starting.
"""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import tomli

HOOKS = "/usr/share/numapin/hooks.d"
SHARED_HOOKS = "/usr/share/containers/oci/hooks.d"  # podman's default
CONFIGS = (Path("/usr/share/containers/containers.conf"), Path("/etc/containers/containers.conf"))
DROP_IN = Path("/etc/containers/containers.conf.d/90-numapin.conf")
FIRST_TO_APPEND = (4, 8)  # an older podman cannot read a file that has {append = true}


def podman_version() -> tuple[int, ...] | None:
    if not shutil.which("podman"):
        return None
    said = subprocess.run(["podman", "--version"], capture_output=True, text=True).stdout
    found = re.search(r"(\d+)\.(\d+)", said)
    return tuple(map(int, found.groups())) if found else (0, 0)


def folders_in_use() -> list[str]:
    """As the files that podman reads before ours leave the setting."""
    folders = [SHARED_HOOKS]
    earlier = sorted(path for path in DROP_IN.parent.glob("*.conf") if path < DROP_IN)
    for path in (*CONFIGS, *earlier):
        with suppress(FileNotFoundError):
            engine = tomli.loads(path.read_text("utf-8")).get("engine", {})
            folders = engine.get("hooks_dir", folders)
    return folders


def drop_in(version: tuple[int, ...]) -> str:
    if version >= FIRST_TO_APPEND:
        note, folders = "", f'["{HOOKS}", {{append = true}}]'
    else:
        note = f"# This replaces hooks_dir. After you change yours, run: {sys.argv[0]} add\n"
        folders = json.dumps(list(dict.fromkeys([*folders_in_use(), HOOKS])))
    heading = "# Written by numapin, whose hook places containers with numapin.io/ annotations.\n"
    return f"{heading}{note}[engine]\nhooks_dir = {folders}\n"


def main(words: list[str]) -> None:
    if words not in (["add"], ["remove"]):
        sys.exit(__doc__)
    try:
        if words == ["add"] and (version := podman_version()):
            DROP_IN.parent.mkdir(parents=True, exist_ok=True)
            DROP_IN.write_text(drop_in(version), "utf-8")
            DROP_IN.chmod(0o644)  # rootless podman fails on a file that it cannot read
        else:
            DROP_IN.unlink(missing_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"numapin: cannot set up {DROP_IN}: {error}\nhint: add {HOOKS} to hooks_dir")


if __name__ == "__main__":
    main(sys.argv[1:])
