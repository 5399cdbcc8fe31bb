"""The Ansible module numapin.numapin.workload. It runs on the managed host, and calls numapin."""

import json
import re
from pathlib import Path
from typing import Any

from ansible.module_utils.basic import AnsibleModule

DOCUMENTATION = """
module: workload
short_description: Declare a systemd unit to numapin
description:
  - Keeps a request in /etc/numapin/workloads.d/NAME.json, and gives it to the unit while that runs.
  - A request that is wrong, or that does not fit, fails the task and changes nothing.
options:
  name:
    description: The workload's name.
    type: str
    required: true
  unit:
    description: The service, or a template such as worker@.service. It is NAME.service if left out.
    type: str
  request:
    description: The keys of a request file, such as cpus, memory, vfs and count.
    type: dict
  state:
    description: With C(absent), the file is removed and the grant is released.
    type: str
    choices: [present, absent]
    default: present
  live:
    description: Whether a running unit is changed at once. If not, it changes at its next start.
    type: bool
    default: true
attributes:
  check_mode: {description: Plans the request and changes nothing., support: full}
  diff_mode: {description: Shows the file before and after., support: full}
"""
EXAMPLES = """
- numapin.numapin.workload:
    name: upf
    request: {cpus: 4, memory: 2Gi, vfs: {fronthaul: 1}}
"""
RETURN = """
workloads:
  description: What numapin status --json says of this file's workloads.
  returned: success
  type: list
"""

FOLDER = Path("/etc/numapin/workloads.d")
OPTIONS = {
    "name": {"type": "str", "required": True},
    "unit": {"type": "str"},
    "request": {"type": "dict"},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "live": {"type": "bool", "default": True},
}
Json = dict[str, Any]


class Failure(Exception):
    pass


class Declaration:
    def __init__(self, module: AnsibleModule) -> None:
        self.module, self.name = module, module.params["name"]
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,127}", self.name):
            raise Failure(f"{self.name!r} cannot name a workload; use letters, digits and _ . @ -")
        self.path = FOLDER / f"{self.name}.json"
        self.before = self.path.read_text() if self.path.exists() else ""

    def numapin(self, *words: str, data: str | None = None) -> Json:
        program = self.module.get_bin_path("numapin", required=True)
        status, out, err = self.module.run_command(
            [program, *words, "--json"], data=data, expand_user_and_vars=False
        )
        view = dict(json.loads(out)) if out else {}
        if status and "workloads" not in view and "errors" not in view:
            raise Failure(err.strip())
        return view

    def workloads(self) -> list[Json]:
        everything = self.numapin("status")["workloads"]
        return [one for one in everything if one["declared_in"] == str(self.path)]

    def write(self, text: str) -> None:
        """systemd runs numapin's generator only when it reloads."""
        if text:
            FOLDER.mkdir(parents=True, exist_ok=True)
            draft = FOLDER / f".{self.name}.new"
            draft.write_text(text)
            draft.chmod(0o644)
            draft.replace(self.path)
        else:
            self.path.unlink(missing_ok=True)
        self.module.run_command(["systemctl", "daemon-reload"], check_rc=True)

    def check_fit(self, text: str) -> None:
        for other in FOLDER.glob(f"{self.name}.*"):
            if other != self.path and other.stem == self.name:
                raise Failure(f"{other} declares {self.name} already; remove that file")
        for one in self.numapin("plan", "-f", "-", data=text)["workloads"]:
            if not one["admit"]:
                advice = "".join(f"; or {way}" for way in one["suggestions"]).replace(" or", "", 1)
                raise Failure(f"{one['name']} does not fit: {one['reason']}{advice}")

    def check_file(self) -> None:
        """Only the whole folder shows that two files name one unit."""
        for error in self.numapin("config", "check")["errors"]:
            if str(self.path) in error:
                raise Failure(error)

    def apply(self) -> bool:
        """Returns whether a unit that runs was, or would be, changed."""
        changed, dry_run = False, ["--dry-run"] * self.module.check_mode
        for one in self.workloads():
            if one["cgroup"]:
                changed |= self.numapin("update", one["name"], *dry_run)["changed"]
            elif "runs unplaced" in (one["reason"] or ""):
                changed = True
                if not dry_run:
                    self.numapin("place", one["name"], "--unit", one["unit"])
        return changed

    def adopt(self, unit: str) -> None:
        """A unit that ran before it was declared."""
        if "@." in unit or any(one["cgroup"] for one in self.workloads()):
            return
        if self.module.run_command(["systemctl", "is-active", "--", unit])[0] == 0:
            self.numapin("place", self.name, "--unit", unit)

    def present(self) -> tuple[bool, str]:
        params = self.module.params
        unit = params["unit"] or f"{self.name}.service"
        text = (
            json.dumps(
                {**params["request"], "name": self.name, "unit": unit}, indent=2, sort_keys=True
            )
            + "\n"
        )
        if text == self.before:
            return params["live"] and self.apply(), text
        self.check_fit(text)
        if not self.module.check_mode:
            self.write(text)
            try:
                self.check_file()
                if params["live"]:
                    self.adopt(unit)
                    self.apply()
            except Failure:
                self.write(self.before)
                if params["live"] and self.before:
                    self.apply()
                raise
        return True, text

    def absent(self) -> tuple[bool, str]:
        held = self.workloads()
        if not self.module.check_mode:
            if self.before:
                self.write("")
            for one in held if self.module.params["live"] else ():
                self.numapin("release", one["name"])
        return bool(self.before or (held and self.module.params["live"])), ""


def main() -> None:
    module = AnsibleModule(OPTIONS, supports_check_mode=True)
    is_present = module.params["state"] == "present"
    try:
        if is_present and not module.params["request"]:
            raise Failure("give a request, such as {cpus: 2}")
        declaration = Declaration(module)
        changed, text = declaration.present() if is_present else declaration.absent()
        header = str(declaration.path)
        diff = {
            "before": declaration.before,
            "after": text,
            "before_header": header,
            "after_header": header,
        }
        module.exit_json(changed=changed, diff=diff, workloads=declaration.workloads())
    except (Failure, OSError) as error:
        module.fail_json(msg=str(error))


if __name__ == "__main__":
    main()
