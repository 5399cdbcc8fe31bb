"""The simulation's side of the contract. tests/lab/test_contract.py is the kernels'."""

import pytest

from tests.lab.guest.contract import SCENARIOS
from tests.sim.server import Server


class SimulatedRig:
    def __init__(self, server):
        self.server, self.host = server, server.host
        self.set_online = server.host.set_online

    def spawn(self, hugepages=0, own_network=False):
        process = self.host.spawn()
        if hugepages:
            process.hugepages[0] = hugepages
        return process.pid

    def kill(self, pid):
        self.host.kill(self.host.processes[pid])

    def start_service(self, unit):
        self.server.stop(name := unit.removesuffix(".service"))
        return self.server.service(name).pid


@pytest.mark.parametrize("linux", ["6.12", "6.1"])
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_the_simulation_keeps_the_contract(scenario, linux):
    with Server(linux=linux) as server:
        scenario(server.host, SimulatedRig(server))
