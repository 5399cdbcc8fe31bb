"""doctor and config."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from numapin.cli import arguments, output
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE, open_snapshot
from numapin.inputs.config import config_view
from numapin.inputs.declared import read_declared
from numapin.plan.planner import Planner
from numapin.reports.views import Json
from numapin.usecases.doctor import config_warnings, diagnose
from numapin.usecases.site import Site

doctor_options = arguments.add_from


def _doctor_text(view: Json) -> Iterator[str]:
    for check in view["checks"]:
        yield from output.wrapped(f"{check['state']:<9}{check['name']:<12}", check["summary"])
        if check["remedy"]:
            yield from output.wrapped(f"{'remedy':>15}      ", check["remedy"])


def doctor(args: Namespace) -> int:
    tree = LIVE if args.snapshot is None else open_snapshot(args.snapshot)
    found = list(diagnose(arguments.site(args), tree, read_machine(tree)))
    output.show({"checks": [one._asdict() for one in found]}, args.json, _doctor_text)
    return 3 if any(one.state == "broken" for one in found) else 0


def config_options(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("init", "check", "show"), help="init never overwrites")
    arguments.add_from(parser)


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f" {json.dumps(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _config_text(view: Json) -> Iterator[str]:
    yield f"version = {view['version']}"
    sections = {name: keys for name, keys in view.items() if name not in ("version", "pools")}
    sections |= {f"pools.{json.dumps(name)}": keys for name, keys in view["pools"].items()}
    for name, keys in sections.items():
        yield from ("", f"[{name}]", *(f"{key} = {_toml(value)}" for key, value in keys.items()))


def _init(site: Site) -> Json:
    if changed := not os.path.lexists(site.config_path):
        os.makedirs(site.workloads_dir, exist_ok=True)
        with open(site.config_path, "x", encoding="utf-8") as file:
            file.write(files("numapin.inputs").joinpath("default_config.toml").read_text("utf-8"))
    return {"path": site.config_path, "changed": changed}


def _check_text(view: Json) -> Iterator[str]:
    yield from (f"error: {error}" for error in view["errors"])
    yield from (f"warning: {warning}" for warning in view["warnings"])
    yield f"{view['path']}: {'valid' if view['valid'] else 'its workloads.d has errors'}"


def config(args: Namespace) -> int:
    site = arguments.site(args)
    if args.action == "init":
        view = _init(site)
        output.show(
            view,
            args.json,
            lambda v: [f"{v['path']}: {'written' if v['changed'] else 'exists (unchanged)'}"],
        )
        return 0
    tree, settings = arguments.host(args)
    if args.action == "show":
        output.show(config_view(settings), args.json, _config_text)
        return 0
    declared = read_declared(site.workloads_dir) if tree is LIVE or args.config else []
    errors = [e.error.sentence for e in declared if e.error]
    warnings = list(config_warnings(Planner(read_machine(tree), settings)))
    view = {"path": site.config_path, "valid": not errors, "errors": errors, "warnings": warnings}
    output.show(view, args.json, _check_text)
    return 2 if errors else 0
