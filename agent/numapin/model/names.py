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


def parse_unit(text: str) -> str:
    unit = text if text.endswith((".service", ".scope", ".slice")) else f"{text}.service"
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9:_.@\\-]{0,254}", unit) or "@." in unit:
        raise BadInput(f"{quoted(text)} is not a unit's name", "write it like upf.service")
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
