"""doctor and config."""

import json
import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from numapin.cli import arguments, output
from numapin.host.sysfs import read_machine
from numapin.host.tree import open_snapshot
from numapin.inputs.config import config_view
from numapin.inputs.declared import read_declared
from numapin.lifecycle.site import Site
from numapin.model.results import Json
from numapin.plan.planner import Planner
from numapin.reports import doctor as doctor_report
from numapin.verify.doctor import config_warnings, diagnose

doctor_options = arguments.add_from


def doctor(args: Namespace) -> int:
    snapshot = None if args.snapshot is None else open_snapshot(args.snapshot)
    found = list(diagnose(arguments.site(args), snapshot))
    output.show(args.json, doctor_report.as_json(found), doctor_report.text(found))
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
        outcome = "written" if view["changed"] else "exists (unchanged)"
        output.show(args.json, view, [f"{site.config_path}: {outcome}"])
        return 0
    tree, settings = arguments.tree_and_config(args)
    if args.action == "show":
        view = config_view(settings)
        output.show(args.json, view, _config_text(view))
        return 0
    declared = read_declared(site.workloads_dir) if args.snapshot is None or args.config else []
    errors = [e.error.sentence for e in declared if e.error]
    warnings = list(config_warnings(Planner(read_machine(tree), settings)))
    if args.snapshot is None and not os.path.lexists(site.config_path):
        warnings.append(f"{site.config_path} does not exist, so the defaults apply")
    view = {"path": site.config_path, "valid": not errors, "errors": errors, "warnings": warnings}
    output.show(args.json, view, _check_text(view))
    return 2 if errors else 0
