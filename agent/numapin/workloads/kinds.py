"""Every kind of workload, by the name that a claim stores."""

from typing import get_args

from numapin.model.claim import Claim, ClaimState
from numapin.model.request import Request
from numapin.workloads.as_is import AsItIs
from numapin.workloads.cgroup import AdoptedCgroup
from numapin.workloads.command import ServiceCommand
from numapin.workloads.container import Container
from numapin.workloads.kind import Kind
from numapin.workloads.pod import PodContainer
from numapin.workloads.process import Process
from numapin.workloads.unit import DeclaredUnit
from numapin.workloads.vm import VirtualMachine

KINDS = {
    kind.name: kind()
    for kind in (
        Process,
        ServiceCommand,
        AdoptedCgroup,
        AsItIs,
        DeclaredUnit,
        Container,
        PodContainer,
        VirtualMachine,
    )
}


def kind_of(claim: Claim) -> Kind:
    return KINDS.get(claim.kind) or Kind()


def is_understood(claim: Claim) -> bool:
    """One that a later numapin wrote may not be. It keeps its grant, and is never touched."""
    return claim.kind in KINDS and claim.state in get_args(ClaimState)


def kind_to_come(request: Request) -> str:
    """Of the workload for which an operator asks for a grant ahead of its start."""
    return VirtualMachine.name if request.is_guest else Container.name
