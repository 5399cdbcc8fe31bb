"""The names of the kernel's functions."""

from collections.abc import Collection
from contextlib import suppress


def names_of(addresses: Collection[int]) -> dict[int, str]:
    """The list is slow to make and begins in order, so it is read only as far as is needed."""
    found, wanted = dict[int, str](), {f"{address:016x}": address for address in addresses}
    with suppress(OSError), open("/proc/kallsyms", encoding="ascii", errors="replace") as file:
        for line in file if wanted else ():
            address, _, name = line.split()[:3]
            if address in wanted:
                found[wanted[address]] = name
            if len(found) == len(wanted):
                break
    return found
