"""export and schedule."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from numapin.cli import arguments, output, text
from numapin.host.tree import LIVE
from numapin.inputs.documents import read_text
from numapin.inputs.fleet import read_hosts, snapshot_state
from numapin.integrations.openstack import provider_tree
from numapin.model.config import Config
from numapin.model.endpoint import Endpoint
from numapin.model.errors import BadInput, HostCannot
from numapin.model.quantity import counted
from numapin.plan import scheduler
from numapin.reports.views import Json
from numapin.usecases.exports import live_state

HOSTS_SHOWN = 10


def export_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    parser.add_argument(
        "--format",
        default="placement",
        choices=("placement", "nrt"),
        help="a provider tree (the default), or a NodeResourceTopology",
    )
    parser.add_argument("--url", help="placement: synchronise this Placement service")
    parser.add_argument("--token-file", metavar="FILE", help="holds the token for --url")
    parser.add_argument("--kubeconfig", metavar="FILE", help="nrt: publish to this cluster")
    parser.epilog = "Prints JSON, unless it is sent to a service."


def export(args: Namespace) -> int:
    nrt = args.format == "nrt"
    if (args.url if nrt else args.kubeconfig) or (args.token_file and not args.url):
        hint = "--url and --token-file are for --format placement, and --kubeconfig for nrt"
        raise BadInput("these flags do not go together", hint)
    tree, config = arguments.host(args)
    host = (
        live_state(arguments.site(args), config) if tree is LIVE else snapshot_state(tree, config)
    )
    if host.error:
        raise HostCannot(f"what {host.name} holds is unknown: {host.error}", "take a new snapshot")
    if nrt:
        from numapin.integrations.kubernetes.nrt import topology

        view = topology(host)
    else:
        view = provider_tree.export(host)
    if args.kubeconfig:
        from numapin.integrations.kubernetes.api_server import publish
        from numapin.integrations.kubernetes.kubeconfig import read_kubeconfig

        publish(read_kubeconfig(args.kubeconfig), view)
        output.show({"host": host.name}, args.json, lambda _: [f"{host.name}: published"])
    elif args.url:
        from numapin.integrations.openstack.placement import synchronise

        token = read_text(args.token_file).strip() if args.token_file else ""
        changed = synchronise(Endpoint(args.url, token), view)
        line = f"{host.name}: synchronised{'' if changed else ' (unchanged)'}"
        output.show({"host": host.name, "changed": changed}, args.json, lambda _: [line])
    else:
        print(json.dumps(view, indent=2))
    return 0


def schedule_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "hosts", metavar="HOSTS", nargs="*", help="exports, snapshots, or folders of them"
    )
    parser.add_argument(
        "--from", dest="more", action="append", default=[], metavar="PATH", help="another of them"
    )
    arguments.add_request(parser)
    parser.epilog = "Give the JSON to place or run on the chosen host, with --allocation."


def _first_few(lines: list[tuple[str, str]]) -> Iterator[str]:
    for host, remark in lines[:HOSTS_SHOWN]:
        yield from output.wrapped("    ", f"{host}: {remark}")
    if len(lines) > HOSTS_SHOWN:
        yield f"    and {len(lines) - HOSTS_SHOWN} more; --json lists them"


def _schedule_text(view: Json) -> Iterator[str]:
    for step in (view["candidates"], *view["filters"]):
        if step["out"] or step["name"] in ("candidates", "numa"):
            label = step["name"] if step is view["candidates"] else f"filter {step['name']}"
            yield f"{label}: {step['left']} of {counted(step['given'], 'host')} left"
            yield from _first_few([(one["host"], one["reason"]) for one in step["out"]])
    if not (chosen := view["chosen"]):
        yield f"{view['name']}: no host fits"
        return
    yield f"weigher {view['weigher']}:"
    yield from _first_few(
        [
            (
                one["host"],
                f"{one['fullness']:.0%} full{'' if one['preferred'] else ', not preferred'}",
            )
            for one in view["ranked"]
        ]
    )
    yield f"{view['name']}: on {chosen['host']}, at generation {chosen['generation']}"
    for uuid, name in chosen["providers"].items():
        amounts = chosen["allocations"][uuid]["resources"].items()
        yield from text.field("provider", f"{name}: {', '.join(f'{n} {r}' for r, n in amounts)}")
    yield from text.placement(chosen["placement"])


def schedule(args: Namespace) -> int:
    request, paths = arguments.one_request(args), args.hosts + args.more
    if not paths:
        raise BadInput("no hosts to choose from", "give what numapin export or snapshot wrote")
    if request.is_bare:
        raise BadInput("nothing to schedule", "give a request, such as --cpus 2, or -f FILE")
    config = arguments.site(args).read_config() if args.config else Config()
    found = scheduler.schedule(read_hosts(paths, config), request)
    output.show(provider_tree.schedule(request, found), args.json, _schedule_text)
    return 0 if found.choice else 1
