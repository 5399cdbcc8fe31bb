"""serve."""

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
