"""Claims for containers: planned before the engine creates one, and enforced before it starts."""

import os
import re
import shutil
import subprocess

from numapin.host import cgroups
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, HostCannot, Refused, quoted
from numapin.model.request import Request
from numapin.usecases import targets
from numapin.usecases.claim import Claimed, claim, set_aside
from numapin.usecases.release import let_go
from numapin.usecases.session import Session

ENGINES = ("podman", "docker")


def _target(session: Session, pid: int) -> Target:
    """crun keeps the processes one level below the container's own cgroup."""
    cgroup = cgroups.of_pid(pid) or "/"
    own = (one for one in (*cgroups.ancestors(cgroup), cgroup) if re.search(cgroups.CONTAINED, one))
    return targets.of_cgroup(session, next(own, cgroup))


def _of_running(session: Session, name: str) -> Target:
    engines = [engine for engine in ENGINES if shutil.which(engine)]
    if not engines:
        raise HostCannot("neither podman nor docker is installed", "use --cgroup")
    for engine in engines:
        command = [engine, "container", "inspect", "--format", "{{.State.Pid}}", "--", name]
        pid = subprocess.run(command, capture_output=True, text=True).stdout.strip()
        if pid.isdecimal() and int(pid):
            return _target(session, int(pid))
    raise BadInput(f"no container {quoted(name)} is running", f"{engines[0]} ps lists them")


def without_hooks(session: Session, request: Request, container: str | None) -> Claimed:
    """A grant made before its container exists is kept until it is released."""
    earlier = session.ledger.get(request.name)
    reserved = Target("container", keep=os.path.abspath(session.site.state_dir))
    if earlier and earlier.keep == reserved.keep:
        if request != earlier.request and not request.is_bare:
            raise Refused(f"{request.name} is reserved with another request", "release it first")
        if container is None:
            return Claimed(earlier, False)
        target = _of_running(session, container)._replace(kind=reserved.kind, keep=reserved.keep)
        return claim(session, earlier.request, target)
    if container is None:
        return Claimed(set_aside(session, request, reserved), True)
    return claim(session, request, _of_running(session, container))


def prepare(session: Session, request: Request, bundle: str) -> Claim:
    """The grant lasts as long as the bundle, which the engine deletes with the container."""
    earlier = session.ledger.get(request.name)
    if earlier and earlier.keep == bundle:
        let_go(session, earlier, keep=True)
    return set_aside(session, request, Target("container", keep=bundle))


def enforce(
    session: Session, request: Request, bundle: str, pid: int, move_interfaces: bool
) -> None:
    target = _target(session, pid)._replace(kind="container", keep=bundle)
    placement = claim(session, request, target).claim.placement
    if move_interfaces:
        from numapin.enforce.devices import move_into_namespace

        move_into_namespace(placement, pid)
