"""Finds the claims of a ledger that is damaged or gone, and says what it could not find."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from numapin.host import cgroups
from numapin.host.tree import LiveTree
from numapin.ledger.codec import decode
from numapin.ledger.copies import Copies, durable_copies, public_copies
from numapin.ledger.folders import Folders
from numapin.ledger.labels import ATTRIBUTE, labelled_claims
from numapin.ledger.saved import Saved
from numapin.ledger.schema import WHOLE
from numapin.ledger.store import Ledger
from numapin.model.claim import Claim

OWN_CGROUP = r"/numapin-[^/]+\.scope$|^/numapin_(run|unit)_[^/]+\.slice$"
MAX_LISTED = 20

# A workload's name, and its claim unless that record of it is damaged.
Records = Iterator[tuple[str, Claim | None]]


class Found(NamedTuple):
    claim: Claim
    source: str


def _in_copies(copies: Copies) -> Records:
    return ((name, copies.get(name)) for name in copies.names())


def _in_damaged_file(path: str | None) -> Records:
    """As far as it can be read."""
    if path is None:
        return
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as db:
        for name, text in db.execute("SELECT name, claim FROM claims"):
            try:
                yield str(name), decode(text)
            except ValueError:
                yield str(name), None


def gather(folders: Folders, tree: LiveTree, damaged: str | None = None) -> dict[str, Found | None]:
    """By name, each from the most recent source that has it. None if none has it whole."""
    found: dict[str, Found | None] = {}
    labelled = ((claim.name, claim) for claim in labelled_claims(tree, folders.state_dir))
    for source, records in (
        ("their copies", _in_copies(public_copies(folders.run_dir))),
        ("the running host", labelled),
        ("the damaged file", _in_damaged_file(damaged)),
        ("their copies", _in_copies(durable_copies(folders.state_dir))),
    ):
        for name, claim in records:
            found[name] = found.get(name) or (Found(claim, source) if claim else None)
    return found


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(names[:MAX_LISTED]) + more


def _unlabelled(tree: LiveTree, claims: list[Claim]) -> list[str]:
    """Cgroups that numapin made, in which something runs that no ledger accounts for."""
    known = {claim.cgroup for claim in claims}
    return [
        cgroup
        for cgroup in cgroups.walk("/", tree)
        if re.search(OWN_CGROUP, cgroup)
        and cgroup not in known
        and cgroups.populated(cgroup, tree)
        and not tree.attribute(cgroups.ROOT + cgroup, ATTRIBUTE)
    ]


def rebuild(ledger: Ledger, folders: Folders, tree: LiveTree, damaged: str | None) -> list[str]:
    """Fills a new ledger. Returns a sentence for each thing that the operator should know."""
    had_copies, had_durable_copies = ledger.public.names(), ledger.durable.names()
    restored: dict[str, list[str]] = {}
    lost = []
    for name, found in gather(folders, tree, damaged).items():
        if found is None:
            lost.append(f"{name}, whose every record is damaged")
            continue
        try:
            ledger.put(found.claim)
            restored.setdefault(found.source, []).append(name)
        except sqlite3.IntegrityError:
            lost.append(f"{name}, whose record clashes with a later one")
    ledger.mark(WHOLE)
    claims = ledger.claims()
    if unlabelled := _unlabelled(tree, claims):
        lost.append(f"what runs in {_listed(unlabelled)}; its devices may be granted again")
    if not (damaged or restored or lost):
        return []  # the first ledger of this host

    if not had_durable_copies:
        lost.append("any grant that was set aside for a workload that is not running")
    if not had_copies and "the running host" in restored:
        lost.append("what was changed for any workload that has ended since the last command")
    if any(claim.steers_irqs for claim in claims) and not Saved(folders.run_dir).get("irqs"):
        lost.append("the IRQ masks and hugepage counts to restore; a boot resets them")
    return [
        f"the ledger was damaged, and is kept as {damaged}"
        if damaged
        else "the ledger was missing",
        *(
            f"recovered from {source}: {_listed(sorted(names))}"
            for source, names in restored.items()
        ),
        *(f"not recovered: {what}" for what in lost),
    ]
