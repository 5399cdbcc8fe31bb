"""Docker: its daemon.json, and what its containers' configurations tell."""

import json
import os
import re
from contextlib import suppress

from numapin.host.tree import Tree
from numapin.inputs.documents import Field, Source, parse_json
from numapin.model.errors import BadInput
from numapin.model.idset import IdSet

RUNTIME = "numapin"
WRAPPER = "/usr/libexec/numapin/runtime"
DAEMON_JSON = "/etc/docker/daemon.json"
# Docker is given this link, which a removal of the package turns to the next runtime.
LINK = "/etc/docker/numapin-runtime"
# By a file's name, the one setting that we read there. Others may be passwords.
SETTINGS = {"daemon.json": "data-root", "hostconfig.json": "CpusetCpus"}


def setting_in(path: str, text: str | None) -> str:
    """Empty if it is not set, or if Docker could not read the file either."""
    with suppress(BadInput):
        settings = parse_json(text or "{}")
        if isinstance(settings, dict):
            return str(settings.get(SETTINGS[os.path.basename(path)]) or "")
    return ""


def pinned_containers(tree: Tree) -> dict[str, IdSet]:
    """By id, whether they run or not."""
    root = setting_in(DAEMON_JSON, tree.read(DAEMON_JSON[1:])) or "/var/lib/docker"
    folder, pins = f"{root.strip('/')}/containers", {}
    for container_id in tree.names(folder):
        path = f"{folder}/{container_id}/hostconfig.json"
        with suppress(BadInput):
            if cpus := IdSet.parse(setting_in(path, tree.read(path))):
                pins[container_id] = cpus
    return pins


def folder_of(config: Field, container_id: str) -> str:
    """It lasts until the container is removed. Docker mounts files from it, or from another's."""
    for mount in config.entries().get("mounts", config.child("mounts", None)).items():
        source = str(mount.entries().get("source", mount).value)
        found = re.fullmatch(r"(/.*/containers)/[0-9a-f]{64}/(hostname|hosts|resolv.conf)", source)
        if found and os.path.isdir(folder := f"{found[1]}/{container_id}"):
            return folder
    raise BadInput(
        "Docker's folder for this container is not known", "leave /etc/hostname to Docker"
    )


def with_runtime(text: str, path: str, as_default: bool) -> str:
    """The text itself, if it needs no change."""
    try:
        before = parse_json(text.strip() or "{}")
    except BadInput as error:
        raise BadInput(f"{path}: {error.message}", "mend it first") from None
    keys = Field(before, Source(path, text)).entries()
    others = (
        {n: one.value for n, one in keys["runtimes"].entries().items()}
        if "runtimes" in keys
        else {}
    )
    after = {**(before or {}), "runtimes": others | {RUNTIME: {"path": LINK}}}
    if as_default:
        if (default := after.setdefault("default-runtime", RUNTIME)) not in ("runc", RUNTIME):
            hint = "remove default-runtime, and name that runtime's program with --next"
            raise keys["default-runtime"].error(
                f"containers would lose the runtime {default}", hint
            )
        after["default-runtime"] = RUNTIME
    return text if after == before else json.dumps(after, indent=2, ensure_ascii=False) + "\n"
