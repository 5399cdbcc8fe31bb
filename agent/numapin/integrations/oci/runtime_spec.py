"""A container's OCI configuration: the request in its annotations, and what we add to it."""

from typing import Any, NamedTuple

from numapin.inputs.documents import Field
from numapin.inputs.request import ANNOTATION, overlay
from numapin.model.request import Request

RuntimeSpec = dict[str, Any]


class Annotated(NamedTuple):
    request: Request
    takes_interfaces: bool  # its VFs move into its network namespace


def our_annotations(document: Field) -> Field:
    """From a configuration or from a hook's state, which both carry them."""
    field = document.entries().get("annotations", document.child("annotations", {}))
    ours = {
        key.removeprefix(ANNOTATION): one.value
        for key, one in field.entries().items()
        if key.startswith(ANNOTATION)
    }
    return field._replace(value=ours)


def annotated(document: Field, container_id: str) -> Annotated:
    field = our_annotations(document)
    ours = dict(field.value)
    netns = field.child(f"{ANNOTATION}netns", ours.pop("netns", False)).flag()
    request = overlay(Request(container_id[:12]), field._replace(value=ours))
    return Annotated(request._replace(unit=None), netns)


def _with_hook(config: RuntimeSpec, command: list[str]) -> RuntimeSpec:
    hooks = config.get("hooks") or {}
    ours = {"path": command[0], "args": command}
    return {**config, "hooks": {**hooks, "createRuntime": [ours, *hooks.get("createRuntime", ())]}}


def granted(config: RuntimeSpec, variables: dict[str, str], enforce: list[str]) -> RuntimeSpec:
    process = config.get("process") or {}
    environment = [*process.get("env", ()), *(f"{key}={value}" for key, value in variables.items())]
    return _with_hook({**config, "process": {**process, "env": environment}}, enforce)


def refused(config: RuntimeSpec, reason: str) -> RuntimeSpec:
    """podman and crun discard what a hook prints, but they do show the path of one that fails."""
    return _with_hook(config, [f"/dev/null/numapin: {reason}"])
