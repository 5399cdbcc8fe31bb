"""Fit or no fit, against Nova's own function."""

import random
from collections import Counter

from numapin.model.flavor import flavor_of
from numapin.plan.planner import Planner
from tests.guests import random_guest, random_host
from tests.openstack.peers import case_for_nova, nova


def test_2000_hosts_and_flavors_agree():
    rng, seen = random.Random(7), Counter()
    with nova() as ask:
        for number in range(2000):
            machine, config, holdings = random_host(rng)
            request, shared = random_guest(rng), config.reserved_cpus
            # Nova splits a host into shared and dedicated CPUs once. Give it the split in force.
            if request.spec["hw:cpu_policy"] == "shared":
                shared = machine.cpus - holdings[0].cpus
            elif request.spec["hw:cpu_policy"] == "mixed":
                machine = machine._replace(isolated=machine.cpus - shared)
            planner = Planner(machine, config)
            ours = planner.attempt(request, holdings) is not None
            case = case_for_nova(planner, request, holdings, shared)
            flavor = flavor_of(request)
            if flavor.emulator == "isolate" and not flavor.cells[0].dedicated:
                assert not ask(case | {"uncached": True})["fits"]  # a difference that is documented
                seen["an emulator beside no dedicated vCPU"] += 1
            elif ours != ask(case)["fits"]:
                seen["misjudged by its cache"] += 1
                assert ours == ask(case | {"uncached": True})["fits"], (number, ours, case)
            seen[ours] += 1
    print(dict(seen))
    assert min(seen[True], seen[False]) > 600 and seen["misjudged by its cache"] <= 10
