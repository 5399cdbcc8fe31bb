"""A claim's label: a copy of it on its cgroup, which lasts exactly as long as the cgroup does."""

import os
from collections.abc import Iterator
from contextlib import suppress

from numapin.host import cgroups
from numapin.host.tree import LiveTree
from numapin.ledger.codec import decode, encode
from numapin.model.claim import Claim

# In this namespace only root can set or see it, even on a cgroup that is delegated to a user.
ATTRIBUTE = "trusted.numapin"


def label_for(claim: Claim, state_dir: str) -> str:
    """It begins with its ledger's folder, since a host may have several ledgers."""
    in_force = claim._replace(state="active", replaces=None, degraded="")
    return f"{os.path.abspath(state_dir)}\n{encode(in_force)}"


def labelled_claim(tree: LiveTree, cgroup: str) -> Claim | None:
    """Of whichever ledger."""
    try:
        return decode((tree.attribute(cgroups.ROOT + cgroup, ATTRIBUTE) or "").rpartition("\n")[2])
    except ValueError:
        return None


def labelled_claims(tree: LiveTree, state_dir: str) -> Iterator[Claim]:
    for cgroup in cgroups.walk("/", tree):
        label = tree.attribute(cgroups.ROOT + cgroup, ATTRIBUTE) or ""
        folder, _, text = label.rpartition("\n")
        if folder == os.path.abspath(state_dir):
            with suppress(ValueError):
                yield decode(text)
