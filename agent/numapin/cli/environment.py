"""env."""

import shlex
from argparse import ArgumentParser, Namespace
from typing import NamedTuple

from numapin.cli import arguments, output
from numapin.enforce.environment import environment
from numapin.host.tree import Tree
from numapin.integrations.dpdk.arguments import dpdk_arguments
from numapin.integrations.gpus.names import vllm_arguments
from numapin.integrations.oci.engines import engine_arguments
from numapin.lifecycle import preview
from numapin.lifecycle.view import View
from numapin.model.claim import cpus_in_force, exclusive_cpus
from numapin.model.errors import BadInput
from numapin.model.machine import Machine
from numapin.model.placement import Placement, Refusal
from numapin.model.request import Request
from numapin.model.results import NotAdmitted


class Grant(NamedTuple):
    request: Request
    placement: Placement  # as it runs
    machine: Machine
    tree: Tree
    has_own_mounts: bool = False


def env_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="the workload's name")
    parser.add_argument(
        "--format",
        default="shell",
        choices=("shell", "dpdk", "podman", "docker", "libvirt", "vllm"),
        help="the program that is to read it; shell, if left out",
    )
    parser.add_argument("--merge", metavar="FILE", help="libvirt: a domain's XML to put it into")
    arguments.add_from(parser)
    arguments.add_request(parser, named=False)
    parser.epilog = "With --from and a request, it prints what that would get there."


def _held(args: Namespace) -> Grant:
    if args.name is None or args.file or arguments.request_flags(args).value.keys() - {"name"}:
        hint = "give the NAME of a placed workload, or --from PATH and a request"
        raise BadInput("env prints one grant, or one plan", hint)
    view = View(arguments.site(args), arguments.config_or_defaults(args))
    claims = view.claims()
    (claim,) = preview.named(claims, args.name)
    # A domain's definition outlasts this moment, so it also avoids the CPUs of idle grants.
    taken = exclusive_cpus(claims) if args.format == "libvirt" else cpus_in_force(claims)
    own_mounts = view.ownership(claim).has_own_mounts
    return Grant(
        claim.request, claim.placement.without(taken), view.machine, view.host.tree, own_mounts
    )


def _planned(args: Namespace) -> Grant:
    request, (tree, config) = arguments.one_request(args), arguments.tree_and_config(args)
    if request.is_bare:
        raise BadInput("a snapshot has no grants", "give a request, such as --cpus 2, or -f FILE")
    answer = preview.plan_on_snapshot(tree, config, [request]).outcomes[0].answer
    if isinstance(answer, Refusal):
        raise NotAdmitted(answer)
    return Grant(request, answer, preview.planner_with_vfs(tree, config).machine, tree)


def _domain_xml(args: Namespace, grant: Grant) -> str:
    from numapin.enforce.devices import setups_for
    from numapin.inputs.documents import read_text
    from numapin.integrations.libvirt import domain_xml

    domain = domain_xml.parse_domain(args.merge, read_text(args.merge)) if args.merge else None
    setups = setups_for(grant.tree, grant.placement, arguments.tree_and_config(args)[1])
    return domain_xml.domain_xml(grant.placement, grant.machine, setups, domain)


def _arguments(whose: str, grant: Grant) -> list[str]:
    request, placement, machine, tree, has_own_mounts = grant
    if whose == "dpdk":
        return dpdk_arguments(
            placement, machine, None if has_own_mounts else tree, request.secondary_processes
        )
    return vllm_arguments(placement, machine) if whose == "vllm" else engine_arguments(placement)


def env(args: Namespace) -> int:
    grant = _held(args) if args.snapshot is None else _planned(args)
    if args.format == "libvirt":
        xml = _domain_xml(args, grant)
        output.show(args.json, {"xml": xml}, xml.expandtabs().split("\n"))
    elif args.merge:
        raise BadInput("--merge takes a domain's XML", "add --format libvirt")
    elif args.format == "shell":
        variables = environment(*grant)
        lines = [f"export {key}={shlex.quote(value)}" for key, value in variables.items()]
        output.show(args.json, {"environment": variables}, lines)
    else:
        words = _arguments(args.format, grant)
        output.show(args.json, {"arguments": words}, [shlex.join(words)])
    return 0
