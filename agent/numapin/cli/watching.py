"""top and events."""

import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from numapin.cli import arguments, output
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE, open_snapshot
from numapin.ledger import history
from numapin.ledger.copies import public_copies
from numapin.lifecycle.site import STATE_DIR
from numapin.lifecycle.view import View
from numapin.model.errors import BadInput
from numapin.model.quantity import parse_seconds
from numapin.reports import history as history_report

if TYPE_CHECKING:
    from numapin.verify.glance import Glance

LEAST_INTERVAL, FIRST_INTERVAL = 0.1, 0.5
LOOK_AGAIN_SECONDS = 30  # for neighbours. A change of a claim is seen at once
FOLLOW_SECONDS = 0.5


def top_options(parser: ArgumentParser) -> None:
    parser.add_argument("--interval", default="2s", metavar="TIME", help="between two looks (2s)")
    parser.add_argument("--once", action="store_true", help="print one look, and end")
    arguments.add_from(parser)
    parser.epilog = "With --json, or when its output is no terminal, it prints one look."


def _glances(args: Namespace, first_wait: float) -> Iterator["Glance"]:
    from numapin.verify.glance import Watch

    site, config = arguments.site(args), arguments.config_or_defaults(args)
    copies = public_copies(site.folders.run_dir)
    watch, looked, seen = Watch(View(site, config)), time.monotonic(), copies.changed_at()
    time.sleep(first_wait)
    while True:
        yield watch.glance()
        if seen != copies.changed_at() or time.monotonic() - looked > LOOK_AGAIN_SECONDS:
            looked, seen = time.monotonic(), copies.changed_at()
            watch.look_again(View(site, config))


def top(args: Namespace) -> int:
    from numapin.reports import top as report
    from numapin.verify.glance import of_snapshot

    if (interval := arguments.parsed("--interval", args.interval, parse_seconds)) < LEAST_INTERVAL:
        raise BadInput("--interval: too short", f"the least is {LEAST_INTERVAL}s")
    if args.snapshot is not None:
        tree = open_snapshot(args.snapshot)
        found = of_snapshot(tree, read_machine(tree))
    elif args.once or args.json or not (sys.stdout.isatty() and sys.stdin.isatty()):
        found = next(_glances(args, interval))
    else:
        from numapin.cli import screen

        screen.show(_glances(args, min(interval, FIRST_INTERVAL)), interval)
        return 0
    lines = chain(report.host_lines(found), report.workload_lines(found))
    output.show(args.json, report.as_json(found), lines)
    return 0


def events_options(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help="a workload; all, if left out")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--follow", action="store_true", help="go on printing new ones")
    source.add_argument("--from", dest="snapshot", metavar="PATH", help="a copy of a host's files")


def events(args: Namespace) -> int:
    tree = LIVE if args.snapshot is None else open_snapshot(args.snapshot)
    folder = arguments.site(args).folders.state_dir if args.snapshot is None else STATE_DIR
    if not args.follow:
        entries = history.read(tree, folder, args.name)
        lines = map(history_report.line, entries) if entries else ["nothing has been recorded"]
        output.show(args.json, {"events": list(map(history_report.as_json, entries))}, lines)
        return 0
    for entry in history.follow(folder, args.name, FOLLOW_SECONDS):
        output.show(args.json, history_report.as_json(entry), [history_report.line(entry)], True)
        sys.stdout.flush()
    return 0
