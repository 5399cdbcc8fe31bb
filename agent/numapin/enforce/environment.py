"""The variables that tell a workload its grant, and the file from which a unit reads them."""

from numapin.enforce.effect import Effect, Scene, Sight, claims_after
from numapin.host.tree import Tree
from numapin.integrations.dpdk.arguments import dpdk_arguments
from numapin.integrations.gpus.names import gpu_variables
from numapin.integrations.systemd.generator import environment_file
from numapin.ledger.files import read_file, remove_file, write_whole
from numapin.model.claim import Claim, cpus_in_force
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Placement
from numapin.model.request import Request


def memory_policy(request: Request, mems: IdSet, machine: Machine) -> str:
    """As cli/child.py takes it. Empty where the cpuset is all that it takes."""
    policy = request.memory_policy
    nodes = machine.without_gpu_nodes(mems)
    if policy == "prefer":
        nodes -= machine.ram_nodes
    return f"{policy}:{nodes}" if policy not in (None, "bind") and nodes else ""


def environment(
    request: Request,
    placement: Placement,
    machine: Machine,
    tree: Tree,
    has_own_mounts: bool = False,
) -> dict[str, str]:
    """`placement` must be as it runs: without the CPUs that others have to themselves."""
    dpdk = dpdk_arguments(
        placement, machine, None if has_own_mounts else tree, request.secondary_processes
    )
    present = [machine.by_address.get(grant.pci_address) for grant in placement.devices]
    return {
        "NUMAPIN_NAME": placement.name,
        "NUMAPIN_CPUS": str(placement.cpus),
        "NUMAPIN_SHARED_CPUS": str(placement.shared),
        "NUMAPIN_IDLE_CPUS": str(placement.idle),
        "NUMAPIN_NODES": str(machine.nodes_of(placement.cpus)),
        "NUMAPIN_MEMS": str(placement.mems),
        "NUMAPIN_VFS": ",".join(grant.pci_address for grant in placement.devices if grant.pf),
        "NUMAPIN_DEVICES": ",".join(grant.pci_address for grant in placement.devices),
        "NUMAPIN_NETDEVS": ",".join(n for device in present if device for n in device.netdevs),
        "NUMAPIN_DPDK_ARGS": " ".join(dpdk),
        "NUMAPIN_RANKS": str(len(placement.ranks)),
        "NUMAPIN_MEMORY_POLICY": memory_policy(request, placement.mems, machine),
        **gpu_variables(tree, placement.ranks),
    }


def variables_of(sight: Sight, claim: Claim, placement: Placement) -> dict[str, str]:
    own_mounts = sight.ownership(claim).has_own_mounts
    return environment(claim.request, placement, sight.machine, sight.host.tree, own_mounts)


def as_it_runs(scene: Scene, claim: Claim) -> Placement:
    return claim.placement.without(cpus_in_force(claims_after(scene, claim, claim)))


def _path(scene: Sight, claim: Claim) -> str:
    return f"{scene.folders.run_dir}/env/{claim.request.unit}.env"


class EnvironmentFile(Effect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return bool(claim.cgroup and claim.request.unit)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        variables = variables_of(scene, claim, as_it_runs(scene, claim))
        write_whole(_path(scene, claim), environment_file(variables))
        return claim

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        return [] if read_file(path := _path(scene, claim)) else [f"{path} is missing"]

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        if not successor:
            remove_file(_path(scene, claim))
