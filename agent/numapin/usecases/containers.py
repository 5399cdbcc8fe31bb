"""Claims for containers: planned before the engine creates one, and enforced before it starts."""

import json
import os
import re
from collections.abc import Sequence

from numapin.enforce.environment import environment
from numapin.host import cgroups
from numapin.inputs.documents import Field, Source, parse_json
from numapin.integrations.oci import runtime_spec
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, HostCannot, NumapinError, quoted
from numapin.model.request import Request
from numapin.usecases import targets
from numapin.usecases.ahead import reservation
from numapin.usecases.claim import Claimed, claim, set_aside, take_up
from numapin.usecases.release import let_go
from numapin.usecases.session import Opener, Session
from numapin.usecases.site import Site, program

ENGINES = ("podman", "docker")
RELAY = "/usr/libexec/numapin/relay"


def _target(session: Session, pid: int) -> Target:
    """crun keeps the processes one level below the container's own cgroup."""
    cgroup = cgroups.of_pid(pid) or "/"
    own = (one for one in (*cgroups.ancestors(cgroup), cgroup) if re.search(cgroups.CONTAINED, one))
    return targets.of_cgroup(session, next(own, cgroup))


def _of_running(session: Session, name: str) -> Target:
    import shutil
    import subprocess

    engines = [engine for engine in ENGINES if shutil.which(engine)]
    if not engines:
        raise HostCannot("neither podman nor docker is installed", "use --cgroup")
    for engine in engines:
        command = [engine, "container", "inspect", "--format", "{{.State.Pid}}", "--", name]
        pid = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        if pid.isdecimal() and int(pid):
            return _target(session, int(pid))
    raise BadInput(f"no container {quoted(name)} is running", f"{engines[0]} ps lists them")


def adopt_container(session: Session, request: Request, container: str) -> Claimed:
    """For an engine without hooks."""
    earlier, target = reservation(session, request, "container"), _of_running(session, container)
    return take_up(session, request.name, target) if earlier else claim(session, request, target)


def hook_command(site: Site, name: str) -> list[str]:
    """The createRuntime hook that enforces a grant."""
    if site == Site() and os.path.exists(RELAY):
        return [RELAY, "container", name]
    places = zip(("config", "state-dir"), site, strict=True)
    flags = [f"--{flag}={os.path.abspath(path)}" for flag, path in places if path]
    return [*program(), "hook", *flags, "container", name]


def _precreate(opened: Opener, document: Field, bundle: str) -> runtime_spec.RuntimeSpec:
    """The grant lasts as long as the bundle, STORAGE/ID/userdata, which goes with the container."""
    try:
        request, _ = runtime_spec.annotated(document, os.path.basename(os.path.dirname(bundle)))
        with opened(request.is_tied) as session:
            earlier = session.ledger.get(request.name)
            if earlier and earlier.keep == bundle:
                let_go(session, earlier, keep=True)
            held = set_aside(session, request, Target("container", keep=bundle))
            variables = environment(held.placement, session.machine)
            return runtime_spec.granted(
                document.value, variables, hook_command(session.site, held.name)
            )
    except NumapinError as error:
        return runtime_spec.refused(document.value, error.sentence)


def _create_runtime(opened: Opener, state: Field, name: str) -> None:
    keys = state.entries()
    if "pid" not in keys:
        raise state.error("no pid", "this hook takes a container's state, at createRuntime")
    pid = keys["pid"].integer(1)
    with opened(False) as session:
        placed = take_up(session, name, _target(session, pid)).claim
        lift_pod_quota(session, placed)
        if placed.placement.devices and runtime_spec.annotated(state, name).takes_interfaces:
            from numapin.enforce.devices import move_into_namespace

            move_into_namespace(placed.placement, pid)


def lift_pod_quota(session: Session, placed: Claim) -> None:
    """It would throttle the exclusive container. The pod's others each keep their own."""
    if placed.kind == "pod" and placed.placement.exclusive and placed.keep:
        pod = targets.of_cgroup(session, placed.keep)
        session.cpusets.lift_quota(pod.cgroup or "", pod.unit)


def answer_hook(opened: Opener, words: Sequence[str], folder: str, text: str) -> str:
    """From a hook's arguments, working folder and input, what it prints."""
    document = Field(parse_json(text), Source("container"))
    if list(words) == ["oci", "precreate"]:
        return json.dumps(_precreate(opened, document, folder))
    if len(words) != 2 or words[0] != "container":
        raise BadInput("unknown hook", "expected oci precreate, or container NAME")
    _create_runtime(opened, document, words[1])
    return ""
