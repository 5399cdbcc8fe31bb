"""One container of a Kubernetes pod. Its grant lasts as long as the pod's cgroup."""

from numapin.enforce.effect import Ownership
from numapin.host import cgroups
from numapin.host.seam import Host
from numapin.model.claim import Target
from numapin.workloads.cgroup import of_path
from numapin.workloads.kind import Kind


class PodContainer(Kind):
    name = "pod"
    ownership = Ownership(limits=False, pod_quota=True, has_own_mounts=True)
    kept_by_folder = True
    fixed_because = "it belongs to a pod, which only Kubernetes changes"


def of_pod(pod_cgroup: str) -> Target:
    """A container that is yet to be created."""
    return Target(PodContainer.name, keep=f"/{cgroups.ROOT}{pod_cgroup}")


def of_running(host: Host, pod_cgroup: str, container_id: str) -> Target | None:
    for cgroup in cgroups.children(pod_cgroup, host.tree):
        if (
            container_id in cgroup
            and "conmon" not in cgroup
            and cgroups.populated(cgroup, host.tree)
        ):
            return of_pod(pod_cgroup)._replace(cgroup=cgroup, unit=of_path(host, cgroup).unit)
    return None
