"""The kernels' side of the contract. tests/sim/test_contract.py is the simulation's."""

import pytest

from tests.lab.guest.contract import SCENARIOS

pytestmark = [pytest.mark.lab, pytest.mark.shapes("two-node", "debian12")]


def test_the_kernel_keeps_the_contract(host):
    found = host.run("contract", timeout=600).json()
    assert not found["failures"], "\n".join(found["failures"].values())
    assert found["ran"] == len(SCENARIOS)
