"""serve and extender."""

from argparse import ArgumentParser, Namespace

from numapin.cli import arguments


def serve_options(parser: ArgumentParser) -> None:
    parser.epilog = "SIGHUP reloads the config. Stopping the daemon changes no workload."


def serve(args: Namespace) -> int:
    from numapin.cli.run_server import RunServer
    from numapin.service.daemon import prepare

    daemon = prepare(arguments.site(args))
    daemon.run({"run.sock": RunServer(daemon.state).answer})
    return 0


def extender_options(parser: ArgumentParser) -> None:
    parser.add_argument("--kubeconfig", metavar="FILE", required=True, help="the cluster to serve")
    parser.add_argument("--port", default="9771", help="on 127.0.0.1 (default: 9771)")


def extender(args: Namespace) -> int:
    from numapin.service.extender_server import run

    run(args.kubeconfig, arguments.flags({}).child("--port", args.port).integer(1, 65535))
    return 0
