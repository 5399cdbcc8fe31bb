"""Names that end up in paths, units, XML and other systems, so each has a narrow alphabet."""

import re

from numapin.model.errors import BadInput, quoted


def parse_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,127}", text):
        raise BadInput(
            f"{quoted(text)} cannot name a workload",
            "use up to 128 letters, digits and _ . @ -, starting with a letter or digit",
        )
    return text


def instance_name(name: str, instance: str) -> str:
    """Another character is spelt by its number, so that no two instances get one name."""
    spelt = re.sub(r"[^A-Za-z0-9_.-]", lambda found: f"@{ord(found[0]):02x}", instance)
    return parse_name(f"{name}-{spelt}")


def is_template(unit: str | None) -> bool:
    return (unit or "").endswith("@.service")


def template_of(unit: str) -> str:
    return re.sub(r"@.+\.service$", "@.service", unit)


def parse_unit_or_template(text: str) -> str:
    unit = text if text.endswith((".service", ".scope", ".slice")) else f"{text}.service"
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9:_.@\\-]{0,254}", unit):
        raise BadInput(f"{quoted(text)} is not a unit's name", "write it like upf.service")
    return unit


def parse_unit(text: str) -> str:
    if "@." in (unit := parse_unit_or_template(text)):
        raise BadInput(
            f"{quoted(text)} is not a unit's name", "name one instance: worker@0.service"
        )
    return unit


def parse_host_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}", text):
        raise BadInput(
            f"{quoted(text)} cannot name a host",
            "set host.name in the config, to up to 128 letters, digits and _ . -",
        )
    return text.lower()


def parse_trait(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,254}", text):
        raise BadInput(f"{quoted(text)} is not a trait", "write it like CUSTOM_FRONTHAUL")
    return text.upper()
