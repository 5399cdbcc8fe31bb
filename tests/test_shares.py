"""The check of interleaved pages against their weights."""

import pytest

from numapin.model.idset import IdSet
from numapin.model.quantity import MI
from numapin.verify.check import SETTING
from numapin.verify.resident import Home, Piece, Resident
from numapin.verify.tiers import shares


def resident(megabytes, obstacle=None):
    sizes = {node: size * MI for node, size in enumerate(megabytes)}
    return Resident([Piece("anonymous", sizes, Home(IdSet.of(sizes), True))], SETTING, obstacle)


@pytest.mark.parametrize(
    ("megabytes", "verdict"),
    [
        ((900, 100), "ok"),
        ((920, 80), "ok"),
        ((1000, 0), "failed"),
        ((650, 350), "failed"),
        ((40, 0), "not measured"),
    ],
)
def test_even_a_small_share_must_be_there(megabytes, verdict):
    assert shares(resident(megabytes), {0: 9, 1: 1}).verdict == verdict


def test_shares_do_not_pass_while_some_memory_is_unseen():
    found = resident((900, 100), ("a process could not be read", ""))
    assert shares(found, {0: 9, 1: 1}).verdict == "not measured"
