"""export and schedule."""

import json
from argparse import ArgumentParser, Namespace

from numapin.cli import arguments, output
from numapin.inputs.documents import read_text
from numapin.inputs.fleet import read_hosts, snapshot_state
from numapin.integrations.openstack import provider_tree
from numapin.lifecycle.exports import live_state
from numapin.lifecycle.view import View
from numapin.model.config import Config
from numapin.model.endpoint import Endpoint
from numapin.model.errors import BadInput, HostCannot
from numapin.plan import scheduler
from numapin.reports import schedule as schedule_report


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
    tree, config = arguments.tree_and_config(args)
    if args.snapshot is None:
        host = live_state(View(arguments.site(args), config))
    else:
        host = snapshot_state(tree, config)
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
        output.show(args.json, {"host": host.name}, [f"{host.name}: published"])
    elif args.url:
        from numapin.integrations.openstack.placement import synchronise

        token = read_text(args.token_file).strip() if args.token_file else ""
        changed = synchronise(Endpoint(args.url, token), view)
        line = f"{host.name}: synchronised{'' if changed else ' (unchanged)'}"
        output.show(args.json, {"host": host.name, "changed": changed}, [line])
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


def schedule(args: Namespace) -> int:
    request, paths = arguments.one_request(args), args.hosts + args.more
    if not paths:
        raise BadInput("no hosts to choose from", "give what numapin export or snapshot wrote")
    if request.is_bare:
        raise BadInput("nothing to schedule", "give a request, such as --cpus 2, or -f FILE")
    if request.copies or request.near_workloads:
        raise BadInput(
            "schedule takes no count, and nothing near a workload", "plan those on a host"
        )
    config = arguments.site(args).read_config() if args.config else Config()
    found = scheduler.schedule(read_hosts(paths, config, output.remark), request)
    output.show(args.json, schedule_report.as_json(found), schedule_report.text(found))
    return 0 if found.choice else 1
