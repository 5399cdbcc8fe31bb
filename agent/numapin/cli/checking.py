"""verify, audit and snapshot."""

import json
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import BinaryIO

from numapin.cli import arguments, output
from numapin.host import abilities
from numapin.host.sysfs import read_machine
from numapin.host.tree import Tree
from numapin.lifecycle.neighbours import all_neighbours
from numapin.lifecycle.view import View
from numapin.model.config import Config
from numapin.model.errors import BadInput, HostCannot
from numapin.model.hosts import HostState
from numapin.model.names import parse_unit
from numapin.model.placement import Holding
from numapin.model.quantity import parse_microseconds, parse_seconds
from numapin.plan.inventory import with_overrides
from numapin.reports import audit as audit_report
from numapin.reports import verification
from numapin.verify import audit as auditor
from numapin.verify.check import SEVERITIES, Verification
from numapin.verify.claims import verify as verify_claims
from numapin.verify.probes import LOADERS, Probes
from numapin.workloads.vm import find_domain


def _create(path: str) -> BinaryIO:
    try:
        return open(path, "wb")
    except OSError as error:
        raise BadInput(
            f"{path}: {error.strerror}", "check the folder and its permissions"
        ) from None


def verify_options(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("name", metavar="NAME", nargs="?", help="a workload; all, if left out")
    which.add_argument("--domain", help="the workload whose grant this libvirt domain carries")
    which.add_argument("--pid", type=int, help="any process, with its descendants")
    which.add_argument("--unit", help="any running systemd unit")
    which.add_argument("--container", help="any running container of podman or Docker")
    which.add_argument("--cgroup", metavar="PATH", help="any cgroup, as /proc/PID/cgroup shows it")
    parser.add_argument(
        "--for",
        dest="window",
        default="10s",
        metavar="TIME",
        help="how long to sample (10s); 0 for the static checks only",
    )
    parser.add_argument("--strict", action="store_true", help="fail on what was not measured, too")
    parser.add_argument(
        "--max-noise", metavar="TIME", help="fail on a longer interruption, such as 20us"
    )
    parser.add_argument("--watch", action="store_true", help="report again and again")
    parser.add_argument("--html", metavar="FILE", help="also write the report as one page")
    parser.add_argument("--loader", choices=LOADERS, help="of the probes; libbpf where it can be")


def _progress(stage: str, seconds: float) -> None:
    if not sys.stderr.isatty() or not seconds:
        output.remark(f"{stage} for {seconds:g}s" if seconds else stage)
        time.sleep(seconds)
        return
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        bar = "#" * round(30 * (1 - left / seconds))
        print(f"\r{stage} [{bar:<30}] {left:.0f}s ", end="", file=sys.stderr, flush=True)
        time.sleep(min(left, 0.5))
    print("\r" + " " * 60 + "\r", end="", file=sys.stderr, flush=True)


def _has_target(args: Namespace) -> bool:
    return any(one is not None for one in (args.pid, args.unit, args.container, args.cgroup))


def _verify_once(args: Namespace, view: View, seconds: float, probes: Probes) -> Verification:
    if not _has_target(args):
        name = args.name if args.domain is None else find_domain(view.host, args.domain).workload
        return verify_claims(view, name, seconds, probes, _progress)
    from numapin.verify import targets

    if lack := abilities.lacks_cpusets(view.host.tree):
        raise lack
    if args.pid is not None:
        target = targets.of_pid(view.host, args.pid)
    elif args.unit is not None:
        target = targets.of_unit(view.host, arguments.parsed("--unit", args.unit, parse_unit))
    elif args.container is not None:
        target = targets.of_container(view.host, args.container)
    else:
        target = targets.of_cgroup(view.host, args.cgroup)
    if name := targets.placed_as(view, target):
        return verify_claims(view, name, seconds, probes, _progress)
    return targets.verify(view, target, seconds, probes, _progress)


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """So that DAMON and the probes are taken down."""
    numbers = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def verify(args: Namespace) -> int:
    seconds = arguments.parsed("--for", args.window, parse_seconds)
    site, config = arguments.site(args), arguments.config_or_defaults(args)
    if args.max_noise is not None:
        most = arguments.parsed("--max-noise", args.max_noise, parse_microseconds)
        config = config._replace(thresholds=config.thresholds._replace(max_noise_us=most))
    with _signals_as_exits(), closing(Probes(args.loader)) as probes:
        while True:
            view = View(site, config)
            found = _verify_once(args, view, seconds, probes)
            lines = verification.text(found)
            output.show(args.json, verification.as_json(found), lines, one_line=args.watch)
            if args.html:
                from numapin.reports.page import render

                with _create(args.html) as file:
                    file.write(render(view.machine, found).encode())
            if not args.watch:
                break
            sys.stdout.flush()
            time.sleep(0 if found.seconds else 2)
    unmeasured = not found.results or any(one.named("not measured") for one in found.results)
    is_named = args.name is not None or args.domain is not None or _has_target(args)
    must_be_ok = is_named and not any(one.suggestion for one in found.results)
    passed = found.verdict == "ok" or not (found.verdict == "failed" or must_be_ok)
    if args.max_noise is not None:  # an acceptance test passes only by being run
        exclusive = [one for one in found.results if one.subject.exclusive]
        if passed and not (exclusive and all("noise" in one.named("ok") for one in exclusive)):
            output.remark("--max-noise is not met, since noise was not measured on exclusive CPUs")
            return 1
    return 0 if passed and not (args.strict and unmeasured) else 1


def audit_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    parser.add_argument(
        "--fail-on",
        default="error",
        choices=("error", "warning", "unknown"),
        help="the least finding that exits 1 (error)",
    )


def _audit(tree: Tree, config: Config) -> auditor.Audit:
    return auditor.audit(with_overrides(read_machine(tree), config), config.thresholds, tree)


def _neighbours(args: Namespace, tree: Tree, config: Config) -> list[Holding]:
    """A snapshot has them as they were when it was taken."""
    from numapin.inputs.fleet import snapshot_state
    from numapin.inputs.host_state import IN_SNAPSHOT

    held: Sequence[Holding] = ()
    if args.snapshot is None:
        try:
            held = all_neighbours(View(arguments.site(args), config))
        except HostCannot as error:  # the audit itself needs neither netlink nor the ledger
            output.remark(f"what is in use is not listed: {error.message}")
    elif tree.read(IN_SNAPSHOT):
        held = snapshot_state(tree, config).holdings
    return [one for one in held if not one.ours and one.listed]


def audit(args: Namespace) -> int:
    tree, config = arguments.tree_and_config(args)
    found = _audit(tree, config)._replace(neighbours=_neighbours(args, tree, config))
    output.show(args.json, audit_report.as_json(found), audit_report.text(found))
    failing = SEVERITIES[: SEVERITIES.index(args.fail_on) + 1]
    return int(any(finding.severity in failing for finding in found.findings))


def snapshot_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="a .tar.gz")


def snapshot(args: Namespace) -> int:
    from numapin.inputs.host_state import IN_SNAPSHOT, state_view
    from numapin.lifecycle.exports import host_name, live_state
    from numapin.verify.recorder import Recorder

    tree, config = arguments.tree_and_config(args)
    recorder = Recorder(tree)
    _audit(recorder, config)
    if args.snapshot is None:
        try:
            state = live_state(View(arguments.site(args), config))
        except HostCannot as error:  # the audit's part is still worth having
            state = HostState(host_name(config), read_machine(tree), config, error=error.message)
        recorder.add(IN_SNAPSHOT, json.dumps(state_view(state)))
    else:
        recorder.read(IN_SNAPSHOT)
    with _create(args.output) as file:
        recorder.save(file)
    output.show(args.json, {"path": args.output}, [f"saved {args.output}"])
    return 0
