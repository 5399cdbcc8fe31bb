"""fit and merge: the C core over JSON Lines."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable

from numapin.cli import arguments
from numapin.inputs import cases
from numapin.inputs.documents import read_text
from numapin.model.request import RULES, Rule

MAX_BYTES = 256 << 20


def fit_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="one problem on each line; - is standard input"
    )
    parser.add_argument("--rule", default="nested", help="nested (the default) or kubelet")


merge_options = fit_options


def _solve(args: Namespace, answer: Callable[[cases.Json, Rule], cases.Json]) -> int:
    rule = arguments.flags({"rule": args.rule}).entries()["rule"].choice(RULES)
    lines = read_text(args.file, MAX_BYTES).split("\n")
    for result in cases.answers(args.file, lines, answer, rule):
        print(json.dumps(result))
    return 0


def fit(args: Namespace) -> int:
    return _solve(args, cases.answer_fit)


def merge(args: Namespace) -> int:
    return _solve(args, cases.answer_merge)
