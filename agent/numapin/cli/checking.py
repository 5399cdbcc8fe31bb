"""verify, audit and snapshot."""

import json
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import closing
from typing import BinaryIO

from numapin.cli import arguments, output, report
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE, Tree
from numapin.model.config import Config
from numapin.model.errors import BadInput, HostCannot
from numapin.model.hosts import HostState
from numapin.model.quantity import parse_seconds
from numapin.plan.inventory import with_overrides
from numapin.reports import views


def _create(path: str) -> BinaryIO:
    try:
        return open(path, "wb")
    except OSError as error:
        raise BadInput(
            f"{path}: {error.strerror}", "check the folder and its permissions"
        ) from None


def verify_options(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("name", metavar="NAME", nargs="?", help="every workload, if left out")
    which.add_argument("--domain", help="the workload whose grant this libvirt domain carries")
    parser.add_argument(
        "--for",
        dest="window",
        default="10s",
        metavar="TIME",
        help="how long to sample (10s); 0 for the static checks only",
    )
    parser.add_argument("--strict", action="store_true", help="fail on what was not measured, too")
    parser.add_argument("--watch", action="store_true", help="report again and again")
    parser.add_argument("--html", metavar="FILE", help="also write the report as one page")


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


def verify(args: Namespace) -> int:
    from numapin.usecases.verify import verify as verify_claims
    from numapin.usecases.vms import find_domain
    from numapin.verify.probes import Probes

    seconds = arguments.parsed("--for", args.window, parse_seconds)
    config = arguments.config_or_defaults(args)
    if args.domain is not None:
        args.name = find_domain(args.domain).workload
    with closing(Probes()) as probes:
        while True:
            view = verify_claims(
                arguments.site(args), config, args.name, seconds, probes, _progress
            )
            output.show(view, args.json, report.verification, one_line=args.watch)
            if args.html:
                from numapin.reports.page import render

                machine = views.topology(with_overrides(read_machine(LIVE), config), {})
                with _create(args.html) as file:
                    file.write(render(machine, view).encode())
            if not args.watch:
                break
            sys.stdout.flush()
            time.sleep(0 if view["seconds"] else 2)
    unmeasured = (
        any(workload["not_measured"] for workload in view["workloads"]) or not view["workloads"]
    )
    passed = view["verdict"] == "ok" or not (view["verdict"] == "failed" or args.name)
    return 0 if passed and not (args.strict and unmeasured) else 1


def audit_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    parser.add_argument(
        "--fail-on",
        default="error",
        choices=("error", "warning", "unknown"),
        help="the least finding that exits 1 (error)",
    )


def _audit(tree: Tree, config: Config) -> views.Json:
    from numapin.verify import audit as auditor

    pinned, findings, kubelet = auditor.audit(
        with_overrides(read_machine(tree), config), config.thresholds, tree
    )
    return {
        "pinned": [
            {
                "name": s.name,
                "kind": kind,
                "by": by,
                "cgroup": s.cgroup,
                "cpus": str(s.cpus),
                "mems": str(s.mems),
                "devices": list(s.devices),
            }
            for s, kind, by in pinned
        ],
        "findings": [finding._asdict() for finding in findings],
        "kubelet": kubelet,
    }


def audit(args: Namespace) -> int:
    from numapin.verify.check import SEVERITIES

    view = _audit(*arguments.host(args))
    output.show(view, args.json, report.audit)
    failing = SEVERITIES[: SEVERITIES.index(args.fail_on) + 1]
    return int(any(finding["severity"] in failing for finding in view["findings"]))


def snapshot_options(parser: ArgumentParser) -> None:
    arguments.add_from(parser)
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="a .tar.gz")


def snapshot(args: Namespace) -> int:
    from numapin.inputs.host_state import IN_SNAPSHOT, state_view
    from numapin.usecases.exports import host_name, live_state
    from numapin.verify.recorder import Recorder

    tree, config = arguments.host(args)
    recorder = Recorder(tree)
    _audit(recorder, config)
    if tree is LIVE:
        try:
            state = live_state(arguments.site(args), config)
        except HostCannot as error:  # the audit's part is still worth having
            state = HostState(host_name(config), read_machine(tree), config, error=error.message)
        recorder.add(IN_SNAPSHOT, json.dumps(state_view(state)))
    else:
        recorder.read(IN_SNAPSHOT)
    with _create(args.output) as file:
        recorder.save(file)
    output.show({"path": args.output}, args.json, lambda _: [f"saved {args.output}"])
    return 0
