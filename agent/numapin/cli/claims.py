"""place, release, status and env."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from numapin.cli import arguments, output, text
from numapin.enforce import environment as env_formats
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE
from numapin.model.claim import Claim
from numapin.model.errors import BadInput
from numapin.model.machine import Machine
from numapin.model.names import parse_name, parse_unit
from numapin.model.placement import Placement
from numapin.reports.views import Json
from numapin.usecases import preview, survey
from numapin.usecases.session import Event, session


def tell(event: Event) -> None:
    if event.kind not in ("ended", "reserved"):
        output.remark(f"{event.workload}: {event.message}" if event.workload else event.message)


def warn(claim: Claim) -> None:
    for warning in (*claim.placement.notes, *claim.warnings):
        output.remark(f"{claim.name}: {warning}")


def place_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the workload's name")
    parser.epilog = "With nothing to place, reserves the grant for a container or a VM to come."
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--pid", type=int, help="a process, with its descendants")
    target.add_argument("--unit", help="a running systemd unit")
    target.add_argument("--cgroup", metavar="PATH", help="a cgroup, as /proc/PID/cgroup shows it")
    target.add_argument("--container", help="a running container of podman or Docker")
    target.add_argument("--domain", help="a running libvirt domain that carries NAME's grant")
    arguments.add_request(parser, named=False)
    arguments.add_allocation(parser)


def place(args: Namespace) -> int:
    from numapin.usecases.adopt import adopt
    from numapin.usecases.exports import inside_allocation

    request, site = arguments.one_request(args), arguments.site(args)
    unit = None if args.unit is None else arguments.parsed("--unit", args.unit, parse_unit)
    target = {key: getattr(args, key) for key in ("pid", "cgroup", "container", "domain")}
    if request.is_bare and all(one is None for one in (unit, *target.values())):
        hint = "give a request, and --pid, --unit, --cgroup, --container or --domain"
        raise BadInput("nothing to place", hint)
    answer = arguments.allocation(args)
    with session(site, site.read_config(), tell) as turn:
        request = inside_allocation(turn, request, answer) if answer else request
        view = adopt(turn, request, unit=unit, **target)
    output.show(view, args.json, text.claim)
    return 0


def release_options(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("name", metavar="NAME", nargs="?", help="the workload's name")
    which.add_argument("--all", action="store_true", help="every workload, as before a removal")


def _release_text(view: Json) -> Iterator[str]:
    yield f"{view['name']}: {'released' if view['changed'] else 'not placed (unchanged)'}"
    if view["reserved_by"]:
        yield from text.field(
            "note", f"its grant stays reserved while {view['reserved_by']} exists"
        )


def release(args: Namespace) -> int:
    from numapin.usecases import release as releasing

    name = None if args.all else arguments.parsed("NAME", args.name, parse_name)
    with session(arguments.site(args), arguments.config_or_defaults(args), tell) as turn:
        view = releasing.release(turn, name) if name else releasing.release_all(turn)
    views = view.get("workloads", [view])
    output.show(view, args.json, lambda _: (line for one in views for line in _release_text(one)))
    return 0


def status_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="every workload, if left out")
    arguments.add_from(parser)


def status(args: Namespace) -> int:
    live = args.snapshot is None
    tree, config = (LIVE, arguments.config_or_defaults(args)) if live else arguments.host(args)
    view = preview.status(arguments.site(args), config, args.name, tree)
    output.show(view, args.json, text.status)
    return 0


def env_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the workload's name")
    parser.add_argument(
        "--format",
        default="shell",
        choices=("shell", "dpdk", "podman", "docker", "libvirt"),
        help="shell, if left out",
    )
    parser.add_argument("--merge", metavar="FILE", help="libvirt: a domain's XML to put it into")


def _domain_xml(args: Namespace, placement: Placement, machine: Machine) -> str:
    from numapin.enforce.devices import wanted
    from numapin.inputs.documents import read_text
    from numapin.integrations.libvirt import domain_xml

    domain = domain_xml.parse_domain(args.merge, read_text(args.merge)) if args.merge else None
    settings = wanted(placement, arguments.site(args).read_config())
    return domain_xml.domain_xml(placement, machine, settings, domain)


def env(args: Namespace) -> int:
    claims, machine = survey.standing_claims(arguments.site(args)), read_machine(LIVE)
    placement = preview.named(claims, args.name)[0].placement
    if args.format == "libvirt":
        xml = _domain_xml(args, placement.without(survey.exclusive_cpus(claims)), machine)
        output.show({"xml": xml}, args.json, lambda _: xml.expandtabs().split("\n"))
    elif args.merge:
        raise BadInput("--merge takes a domain's XML", "add --format libvirt")
    elif args.format == "shell":
        variables = env_formats.environment(placement, machine)
        lines = [f"export {key}={shlex.quote(value)}" for key, value in variables.items()]
        output.show({"environment": variables}, args.json, lambda _: lines)
    else:
        words = env_formats.engine_arguments(placement)
        if args.format == "dpdk":
            words = env_formats.dpdk_arguments(placement, machine)
        output.show({"arguments": words}, args.json, lambda _: [shlex.join(words)])
    return 0
