"""Sizes, CPU amounts and durations, as people write them."""

import re

from numapin.model.errors import BadInput, quoted

KI, MI, GI = 1 << 10, 1 << 20, 1 << 30
MAX_BYTES = 1 << 52
MAX_MILLICPUS = 65536 * 1000

_NUMBER = r"\+?([0-9]{0,24})(?:\.([0-9]{0,24}))?(?:[eE]([-+]?[0-9]{1,2}))?\s*([A-Za-z]*)"


def _split(text: str, example: str) -> tuple[int, int, str]:
    """A number as numerator and denominator, and its unit."""
    match = re.fullmatch(_NUMBER, text.strip())
    if match and (match[1] or match[2]):
        whole, fraction, exponent, unit = match.groups("")
        shift = int(exponent or 0) - len(fraction)
        return int(whole + fraction) * 10 ** max(shift, 0), 10 ** max(-shift, 0), unit
    if re.fullmatch(r"[0-9]+,[0-9]+\s*[A-Za-z]*", text.strip()):
        raise BadInput(
            f"the comma in {quoted(text)} is ambiguous",
            f"use a point for decimals and no separator for thousands, like {example}",
        )
    raise BadInput(f"{quoted(text)} is not an amount", f"write it like {example}")


def _size(text: str, always_binary: bool) -> tuple[int, bool]:
    """Bytes, and whether a unit was given."""
    number, divisor, unit = _split(text, "512Mi or 4Gi")
    match = re.fullmatch(r"(?:([kmgtp])(i?))?(?:b|bytes?)?", unit.lower())
    if not match:
        raise BadInput(f"{quoted(text)} has an unknown unit", "use Ki, Mi, Gi, Ti or k, M, G, T")
    if unit == "m" and not always_binary:
        digits = text.strip()[:-1].strip()
        raise BadInput(
            f"{quoted(text)} is ambiguous: m is thousandths of a byte to Kubernetes, MiB to Docker",
            f"you probably mean {digits}Mi",
        )
    power = " kmgtp".index(match[1] or " ")
    size: int = -(-number * (1024 if match[2] or always_binary else 1000) ** power // divisor)
    if size > MAX_BYTES:
        raise BadInput(f"{quoted(text)} is too large", "the limit is 4Pi")
    return size, bool(unit)


def parse_bytes(text: str) -> int:
    size, has_unit = _size(text, always_binary=False)
    if not has_unit and 0 < size < MI:
        number = text.strip()
        raise BadInput(
            f"{quoted(text)} has no unit, so it would be {size} bytes",
            f"you probably mean {number}Mi or {number}Gi",
        )
    return size


def parse_manifest_bytes(text: str) -> int:
    """Kubernetes prints 1.2Gi in thousandths of a byte. Nobody means less than 1Mi by them."""
    if re.fullmatch("[0-9]{10,19}m", text) and int(text[:-1]) >= 1000 * MI:
        return parse_bytes(str(-(-int(text[:-1]) // 1000)))
    return parse_bytes(text)


def parse_page_size(text: str) -> int:
    """Pages come in powers of two, so 2M, 2MB and 2048kB all mean 2Mi."""
    size, _ = _size(text, always_binary=True)
    if size < 16 * KI or size & (size - 1):
        raise BadInput(f"{quoted(text)} is not a hugepage size", "common ones are 2Mi and 1Gi")
    return size


def parse_hugepage_bytes(text: str, page_bytes: int) -> int:
    size, has_unit = _size(text, always_binary=True)
    if size % page_bytes:
        pages = -(-size // page_bytes) if has_unit else size
        raise BadInput(
            f"{quoted(text)} is not a size in whole {format_bytes(page_bytes)} pages",
            f"for {counted(pages, 'page')}, write {exact_bytes(pages * page_bytes)}",
        )
    return size


def parse_millicpus(text: str) -> int:
    number, divisor, unit = _split(text, "2, 1.5 or 500m")
    if unit.lower() not in ("", "m", "cpu", "cpus"):
        raise BadInput(f"{quoted(text)} has an unknown unit", "write it like 2, 1.5 or 500m")
    millicpus = -(-number * (1 if unit.lower() == "m" else 1000) // divisor)
    if millicpus > MAX_MILLICPUS:
        raise BadInput(f"{quoted(text)} is too many CPUs", "the limit is 65536")
    return millicpus


def parse_seconds(text: str) -> float:
    number, divisor, unit = _split(text, "500ms, 10s or 2m")
    scale = {"ms": 0.001, "": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}.get(unit.lower())
    if scale is None or number * scale / divisor > 86400:
        raise BadInput(f"{quoted(text)} is not a time of at most 24h", "write it like 10s or 2m")
    return number * scale / divisor


def parse_microseconds(text: str) -> int:
    number, divisor, unit = _split(re.sub("[\u00b5\u03bc]", "u", text), "20us or 1ms")
    scales = {"us": 1, "usec": 1, "ms": 1000, "s": 1_000_000}
    scale = scales.get(unit.lower(), None if unit or number else 1)
    if scale is None or number * scale % divisor or number * scale // divisor > 1_000_000_000:
        hint = "write it with its unit, like 20us or 1ms"
        raise BadInput(f"{quoted(text)} is not a whole number of microseconds up to 1000s", hint)
    return number * scale // divisor


def format_duration(seconds: float) -> str:
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g}{unit}" if seconds < 999 else f"{seconds:.0f}s"
    return f"{seconds * 1e6:.3g}us"


_UNITS = (("Ti", 1 << 40), ("Gi", GI), ("Mi", MI), ("Ki", KI))


def format_bytes(size: int) -> str:
    """Rounded down to one decimal, so that what is shown as free can be asked for."""
    for unit, scale in _UNITS:
        if size >= scale:
            return f"{size * 10 // scale / 10:g}{unit}"
    return str(size)


def exact_bytes(size: int) -> str:
    for unit, scale in _UNITS:
        if size and size % scale == 0:
            return f"{size // scale}{unit}"
    return str(size)


def format_millicpus(millicpus: int) -> str:
    return f"{millicpus}m" if millicpus % 1000 else str(millicpus // 1000)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
