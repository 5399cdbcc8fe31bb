"""serve."""

from argparse import ArgumentParser, Namespace

from numapin.cli import arguments


def serve_options(parser: ArgumentParser) -> None:
    parser.epilog = "SIGHUP reloads the config. Stopping the daemon changes no workload."


def serve(args: Namespace) -> int:
    from numapin.service.daemon import serve as serve_site

    serve_site(arguments.site(args))
    return 0
