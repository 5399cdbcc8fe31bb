"""place, release, status and env."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from numapin.cli import arguments, output, text
from numapin.formats import env as env_formats
from numapin.formats.views import Json
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE
from numapin.model.claim import Claim
from numapin.model.errors import BadInput
from numapin.model.names import parse_name, parse_unit
from numapin.usecases import preview, survey
from numapin.usecases.session import Event, session


def tell(event: Event) -> None:
    if event.kind not in ("ended", "reserved"):
        output.remark(f"{event.workload}: {event.message}" if event.workload else event.message)


def warn(claim: Claim) -> None:
    for warning in (*claim.placement.notes, *claim.warnings):
        output.remark(f"{claim.name}: {warning}")


def place_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.epilog = "With nothing to place, reserves the grant for a container to come."
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--pid", type=int, help="a process, with its descendants")
    target.add_argument("--unit", help="a running systemd unit")
    target.add_argument("--cgroup", metavar="PATH", help="a cgroup, as /proc/PID/cgroup shows it")
    target.add_argument("--container", help="a running container of podman or Docker")
    arguments.add_request(parser, named=False)


def place(args: Namespace) -> int:
    from numapin.usecases.adopt import adopt

    request, site = arguments.one_request(args), arguments.site(args)
    unit = None if args.unit is None else arguments.parsed("--unit", args.unit, parse_unit)
    if request.is_bare and all(
        one is None for one in (args.pid, unit, args.cgroup, args.container)
    ):
        raise BadInput(
            "nothing to place", "give a request, and --pid, --unit, --cgroup or --container"
        )
    with session(site, site.read_config(), tell) as turn:
        view = adopt(
            turn, request, pid=args.pid, unit=unit, cgroup=args.cgroup, container=args.container
        )
    output.show(view, args.json, text.claim)
    return 0


def release_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")


def _release_text(view: Json) -> Iterator[str]:
    yield f"{view['name']}: {'released' if view['changed'] else 'not placed (unchanged)'}"
    if view["reserved_by"]:
        yield from text.field(
            "note", f"its grant stays reserved while {view['reserved_by']} exists"
        )


def release(args: Namespace) -> int:
    from numapin.usecases.release import release as release_claim

    name = arguments.parsed("NAME", args.name, parse_name)
    with session(arguments.site(args), arguments.config_or_defaults(args), tell) as turn:
        view = release_claim(turn, name)
    output.show(view, args.json, _release_text)
    return 0


def status_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?")
    arguments.add_from(parser)


def status(args: Namespace) -> int:
    live = args.snapshot is None
    tree, config = (LIVE, arguments.config_or_defaults(args)) if live else arguments.host(args)
    view = preview.status(arguments.site(args), config, args.name, tree)
    output.show(view, args.json, text.status)
    return 0


def env_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument("--format", default="shell", choices=("shell", "dpdk", "podman", "docker"))


def env(args: Namespace) -> int:
    placement = preview.named(survey.standing_claims(arguments.site(args)), args.name)[0].placement
    machine = read_machine(LIVE)
    if args.format == "shell":
        variables = env_formats.environment(placement, machine)
        lines = [f"export {key}={shlex.quote(value)}" for key, value in variables.items()]
        output.show({"environment": variables}, args.json, lambda _: lines)
    else:
        words = env_formats.engine_arguments(placement)
        if args.format == "dpdk":
            words = env_formats.dpdk_arguments(placement, machine)
        output.show({"arguments": words}, args.json, lambda _: [shlex.join(words)])
    return 0
