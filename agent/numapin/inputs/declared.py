"""workloads.d: one request for each file."""

import os
import re
from contextlib import suppress
from fnmatch import fnmatch
from typing import NamedTuple

from numapin.inputs.documents import read_documents, read_text
from numapin.inputs.request import is_manifest, name_of, overlay
from numapin.model.errors import BadInput
from numapin.model.names import is_template, parse_unit_or_template
from numapin.model.request import Request

SUFFIXES = (".toml", ".json", ".yaml", ".yml")
# A refusal keeps a unit from starting, so it must never reach one that a login needs.
VITAL = (
    "systemd-* dbus* ssh.* sshd* ssh@* dropbear* getty@* serial-getty@* console-getty.* user@* "
    "user-runtime-dir@* rescue.* emergency.* networking.* NetworkManager* polkit.* sssd* numapin*"
).split()


class Declared(NamedTuple):
    path: str
    unit: str | None
    request: Request | None
    error: BadInput | None = None

    @property
    def members(self) -> list["Declared"]:
        """The units whose grants are set aside for them. Of a template, only `count` has any."""
        if not (self.request and is_template(self.unit)):
            return [self]
        members = self.request.members if self.request.copies else ()
        return [Declared(self.path, member.unit, member) for member in members]

    def instance(self, unit: str) -> "Declared":
        """Of a template."""
        word = unit.partition("@")[2].removesuffix(".service")
        return self._replace(unit=unit, request=self.request and self.request.instance(word))


def is_vital(unit: str) -> bool:
    return any(fnmatch(unit, pattern) for pattern in VITAL)


def _read(path: str) -> Request:
    documents = [item for document in read_documents(path) for item in document.items()]
    own = (one for one in documents if one.value and not is_manifest(one))
    requests = [overlay(Request(name_of(document)), document) for document in own]
    if len(requests) != 1 or not requests[0].unit:
        raise BadInput(
            f"{path}: must hold one request that names a unit", 'add unit = "upf.service"'
        )
    unit = requests[0].unit
    if is_vital(unit) or not unit.endswith(".service"):
        raise BadInput(
            f"{path}: unit: {unit} cannot be declared",
            "only services can, and none that booting or logging in needs; use place --unit",
        )
    return requests[0]


def _unit_of_broken(path: str) -> str | None:
    """A typing error must stop the unit with a message, not let it start unplaced."""
    with suppress(BadInput):
        if found := re.search(
            r"""(?im)^[\s{]*"?unit"?\s*[=:]\s*["']?([^\s"',#]+)""", read_text(path)
        ):
            unit = parse_unit_or_template(found[1])
            return None if is_vital(unit) or not unit.endswith(".service") else unit
    return None


def read_declared(folder: str) -> list[Declared]:
    try:
        names = sorted(
            n for n in os.listdir(folder) if n.lower().endswith(SUFFIXES) and n[0] != "."
        )
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}", "check its permissions") from None
    found: list[Declared] = []
    first: dict[tuple[str, str | None], str] = {}
    for path in (f"{folder}/{name}" for name in names):
        try:
            request = _read(path)
            named = (request, *request.members)
            for key in (k for one in named for k in (("name", one.name), ("unit", one.unit))):
                if first.setdefault(key, path) != path:
                    raise BadInput(
                        f"{path}: {key[0]}: {key[1]} is also in {first[key]}", "keep one"
                    )
            found.append(Declared(path, request.unit, request))
        except BadInput as error:
            found.append(Declared(path, _unit_of_broken(path), None, error))
    return found
