"""A libvirt domain. libvirt pins it by our XML, and we add what keeps the host off its CPUs."""

from numapin.enforce.effect import Ownership
from numapin.host.seam import Host
from numapin.integrations.libvirt import domains
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, likely, quoted
from numapin.workloads.cgroup import of_path
from numapin.workloads.kind import Kind

HOW = "reserve with numapin place, and define it from numapin env --format libvirt"


class VirtualMachine(Kind):
    name = "vm"
    # libvirt binds its memory and its devices, and QEMU takes its pages as it starts.
    ownership = Ownership(memory_nodes=False, devices=False, pages_while_idle=True)
    has_vcpus = starts_in_its_grant = True
    fixed_because = "it is a VM, whose pins and memory libvirt holds"
    announced_in = f"/{domains.STATUS}"

    def find_running(self, host: Host, claim: Claim) -> str | None:
        running = domains.running_domains(host.tree)
        return next((one.cgroup for one in running if one.workload == claim.name), None)


def find_domain(host: Host, name: str) -> domains.Domain:
    running = {domain.name: domain for domain in domains.running_domains(host.tree)}
    if name not in running:
        hint = likely(name, running) or "start it; only root sees libvirt's domains"
        raise BadInput(f"no domain {quoted(name)} is running", hint)
    if not running[name].workload:
        raise BadInput(f"domain {quoted(name)} carries no grant", HOW)
    return running[name]


def of_domain(host: Host, name: str, workload: str, is_set_aside: bool) -> Target:
    domain = find_domain(host, name)
    if domain.workload != workload or not is_set_aside:
        raise BadInput(f"domain {quoted(name)} does not carry a grant of {workload}", HOW)
    return of_path(host, domain.cgroup)
