"""Puts a claim's label on its cgroup, so that it is found again if the ledger is lost."""

import errno

from numapin.enforce.effect import Effect, Scene
from numapin.host import cgroups
from numapin.ledger.labels import ATTRIBUTE, label_for
from numapin.model.claim import Claim
from numapin.model.errors import WriteFailed

# The cgroup has gone, or it cannot take a label: inside a user namespace, or one this large.
NO_LABEL = (errno.ENOENT, errno.ENODEV, errno.ENODATA, errno.EPERM, errno.EOPNOTSUPP, errno.E2BIG)


def _set(scene: Scene, claim: Claim, label: str | None) -> None:
    host, cgroup = scene.host, claim.cgroup or ""
    if not cgroup or claim.cgroup_id not in (0, cgroups.id_of(cgroup, host.tree)):
        return
    try:
        if host.tree.attribute(cgroups.ROOT + cgroup, ATTRIBUTE) != label:
            host.set_attribute(cgroups.ROOT + cgroup, ATTRIBUTE, label)
    except WriteFailed as error:
        if error.errno not in NO_LABEL:
            raise


def relabel(scene: Scene, claim: Claim) -> None:
    _set(scene, claim, label_for(claim, scene.folders.state_dir))


class Label(Effect):
    """Its loss is no drift, as no workload can tell. Each reconcile writes it anew."""

    shows_in_cgroup = True

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        relabel(scene, claim)
        return claim

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        if not successor:
            _set(scene, claim, None)
