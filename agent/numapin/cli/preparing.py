"""prepare."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence

from numapin.cli import arguments, output
from numapin.enforce.preparation import read_prepared
from numapin.lifecycle import preparing
from numapin.lifecycle.session import open_session
from numapin.lifecycle.view import View
from numapin.model.errors import BadInput
from numapin.reports import doctor
from numapin.verify.doctor import Diagnosis
from numapin.verify.readiness import readiness

ONLY_DECLARED = (
    "declare it in workloads.d; for the hugepages of a VM or a container, set memory.grow-hugepages"
)


def prepare_options(parser: ArgumentParser) -> None:
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--apply", action="store_true", help="set what can be set; never reboots")
    action.add_argument("--undo", action="store_true", help="put back all that --apply has set")
    action.add_argument(
        "--from",
        dest="snapshot",
        metavar="PATH",
        help="a folder holding sys/, or an archive of one",
    )
    arguments.add_request(parser)
    parser.epilog = "A request counts beside the declared workloads. --apply takes only those."


def _undo(args: Namespace) -> int:
    site = arguments.site(args)
    with open_session(site, arguments.config_or_defaults(args), output.tell) as session:
        changed = preparing.undo(session)
    lines = [
        "all that prepare had set is put back" if changed else "nothing is prepared (unchanged)"
    ]
    if left := read_prepared(site.folders.state_dir).arguments:
        lines.append(f"needs a reboot: the kernel still has {' '.join(left)}")
    output.show(args.json, {"changed": changed, "needs_reboot": bool(left)}, lines)
    return 0


def _look(args: Namespace) -> preparing.Preparation:
    asked = arguments.requests(args) if arguments.has_request(args) else []
    tree, config = arguments.tree_and_config(args)
    view = View(arguments.site(args), config)
    if args.snapshot is None:
        return preparing.of_host(view, asked)
    declared = preparing.declared_requests(view) if args.config else []
    if not (declared or asked):
        raise BadInput(
            "nothing to prepare for", "give a request, or a --config with a workloads.d beside it"
        )
    return preparing.of_snapshot(tree, config, [*declared, *asked])


def _text(checks: Sequence[Diagnosis], words: Sequence[str]) -> Iterator[str]:
    yield from doctor.text(checks)
    if not checks:
        yield "no declared workload needs anything of this host"
    if words:
        yield f"kernel arguments: {' '.join(words)}"  # on one line, to be pasted


def prepare(args: Namespace) -> int:
    if (args.apply or args.undo) and arguments.has_request(args):
        raise BadInput("--apply and --undo take no request", ONLY_DECLARED)
    if args.undo:
        return _undo(args)
    if args.apply:
        site = arguments.site(args)
        with open_session(site, site.read_config(), output.tell) as session:
            preparing.apply(session)
    found = _look(args)
    checks = readiness(found, is_live=args.snapshot is None)
    words = [word for listed in found.arguments.values() for word in listed]
    needs_reboot = any(one.summary.startswith("needs a reboot") for one in checks)
    view = {"kernel_arguments": words, "needs_reboot": needs_reboot, **doctor.as_json(checks)}
    output.show(args.json, view, _text(checks, words))
    is_ready = all(one.state == "ok" for one in checks)
    if not (is_ready or args.json) and args.snapshot is None and arguments.has_request(args):
        output.remark(f"--apply will not see this request: {ONLY_DECLARED}")
    return int(not is_ready)
