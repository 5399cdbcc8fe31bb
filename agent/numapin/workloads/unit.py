"""A systemd service whose request is a file in workloads.d."""

from numapin.host.seam import Host
from numapin.model.claim import Claim, Target, own_slice
from numapin.model.errors import BadInput, HostCannot
from numapin.model.placement import Placement
from numapin.model.request import Request
from numapin.workloads.cgroup import AdoptedCgroup, of_path
from numapin.workloads.kind import Surroundings


class DeclaredUnit(AdoptedCgroup):
    name = "declared"
    outlasts_release = True

    def is_kept(self, around: Surroundings, claim: Claim) -> bool:
        """A file with a mistake in it still keeps the grant."""
        return any(
            entry.request.name == claim.name if entry.request else entry.path == claim.keep
            for entry in around.declared
        )

    def find_running(self, host: Host, claim: Claim) -> str | None:
        if host.systemd and (unit := claim.request.unit) and host.systemd.is_running(unit):
            return host.systemd.cgroup_of(unit)
        return None


def _pinned(host: Host, request: Request, unit: str | None, with_cpuset: bool) -> Request:
    if not (host.systemd and unit and unit.endswith(".service")):
        return request
    from numapin.integrations.systemd.unit_files import own_pins

    cpus, mems = own_pins(host.tree, host.systemd.files_of(unit), with_cpuset)
    return request._replace(own_cpus=cpus, own_mems=mems)


def with_own_pins(host: Host, request: Request) -> Request:
    """Kept to whatever its unit's own files pin it to."""
    return _pinned(host, request, request.unit, with_cpuset=True)


def with_own_masks(host: Host, request: Request, target: Target) -> Request:
    """For one that is not declared. Outside those masks, systemd could start no command of it."""
    return request if target.keep else _pinned(host, request, target.unit, with_cpuset=False)


def idle_claim(request: Request, placement: Placement, file: str) -> Claim:
    return Claim(request, placement, "idle", DeclaredUnit.name, keep=file)


def cgroup_of(host: Host, unit: str) -> str:
    """Empty if it is not running. On an old kernel, it is the slice that we gave the unit."""
    cgroup = host.systemd.cgroup_of(unit) if host.systemd else ""
    own = f"/{own_slice('unit', unit)}"
    return own if cgroup.startswith(f"{own}/") else cgroup


def of_unit(host: Host, unit: str, workloads_dir: str, file: str | None = None) -> Target:
    """With no `file` that declares it, it is adopted like any other cgroup."""
    if not host.systemd:
        raise HostCannot("this host does not run systemd", "use --cgroup or --pid")
    if not (cgroup := cgroup_of(host, unit)):
        if not host.systemd.exists(unit):
            raise BadInput(f"no unit {unit}", "systemctl list-units shows them")
        raise BadInput(
            f"{unit} is not running",
            f'start it, or put its request in {workloads_dir} with unit = "{unit}"',
        )
    target = of_path(host, cgroup)
    return target._replace(kind=DeclaredUnit.name, keep=file) if file else target
