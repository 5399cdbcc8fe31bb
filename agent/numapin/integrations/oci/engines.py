"""The command lines of podman and Docker."""

from numapin.host.seam import Host
from numapin.model.errors import BadInput, HostCannot, quoted
from numapin.model.placement import Placement

ENGINES = ("podman", "docker")


def engine_arguments(placement: Placement) -> list[str]:
    """For podman run and docker run."""
    arguments = [
        f"--cpuset-cpus={placement.cpus | placement.shared}",
        f"--cpuset-mems={placement.mems}",
    ]
    if placement.quota_millicpus:
        arguments.append(f"--cpus={placement.quota_millicpus / 1000:g}")
    return arguments


def pid_of(host: Host, container: str) -> int:
    installed = []
    for engine in ENGINES:
        said = host.run(engine, "container", "inspect", "--format={{.State.Pid}}", "--", container)
        if said is not None:
            if said.isdecimal() and int(said):
                return int(said)
            installed.append(engine)
    if not installed:
        raise HostCannot("neither podman nor docker is installed", "use --cgroup")
    raise BadInput(f"no container {quoted(container)} is running", f"{installed[0]} ps lists them")
