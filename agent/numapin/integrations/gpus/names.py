"""A grant's GPUs and NICs, as CUDA, NCCL and vLLM name them."""

import re
from collections.abc import Mapping, Sequence

from numapin.host.sysfs import PCI
from numapin.host.tree import Tree
from numapin.model.errors import BadInput
from numapin.model.machine import Machine
from numapin.model.placement import Placement, Rank

# Those of torchrun, Open MPI and Slurm, for a worker's number on its own host.
LAUNCHERS = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


def launchers_rank(environment: Mapping[str, str]) -> str | None:
    return next((environment[name] for name in LAUNCHERS if environment.get(name)), None)


def _uuid(tree: Tree, pci_address: str) -> str | None:
    information = tree.read(f"proc/driver/nvidia/gpus/{pci_address}/information") or ""
    found = re.search(r"GPU UUID:\s*(GPU-[0-9a-f-]+)\s", information + "\n")
    return found and found[1]


def rdma_variable(tree: Tree, ranks: Sequence[Rank]) -> dict[str, str]:
    """The = makes NCCL take each name whole, so that mlx5_1 is not mlx5_10 too."""
    nics = dict.fromkeys(rank.nic for rank in ranks if rank.nic)
    names = [name for nic in nics for name in sorted(tree.names(f"{PCI}/{nic}/infiniband"))]
    return {"NCCL_IB_HCA": f"={','.join(names)}"} if names else {}


def gpu_variables(tree: Tree, ranks: Sequence[Rank]) -> dict[str, str]:
    """By UUID, since the indexes of GPUs can change. CUDA then numbers them as the ranks are."""
    uuids = [uuid for rank in ranks if (uuid := _uuid(tree, rank.device))]
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(uuids)} if 0 < len(uuids) == len(ranks) else {}
    return visible | rdma_variable(tree, ranks)


def vllm_arguments(placement: Placement, machine: Machine) -> list[str]:
    """Its own automatic binding gives up when the CPUs are narrowed already."""
    if not (placement.ranks and all(rank.cpus for rank in placement.ranks)):
        hint = "ask for GPUs, and add the option distribute-cpus-across-numa"
        raise BadInput(f"{placement.name} does not have CPUs for each of some GPUs", hint)
    nodes = (str(machine.local_memory(rank.cpus).first) for rank in placement.ranks)
    cpus = (str(rank.cpus) for rank in placement.ranks)
    return ["--numa-bind", "--numa-bind-nodes", *nodes, "--numa-bind-cpus", *cpus]
