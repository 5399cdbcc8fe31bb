"""Provider trees, in the JSON of OpenStack Placement's API."""

import uuid

from numapin.inputs.host_state import generation, state_view
from numapin.model.hosts import HostState
from numapin.model.results import Json
from numapin.plan.inventory import Inventory
from numapin.plan.providers import Allocation, Provider, ProviderTree

NAMESPACE = uuid.uuid5(uuid.NAMESPACE_URL, "urn:numapin:1")


def uuid_of(name: str) -> str:
    return str(uuid.uuid5(NAMESPACE, name))


def allocations_json(allocation: Allocation) -> Json:
    return {uuid_of(name): {"resources": dict(amounts)} for name, amounts in allocation.items()}


def _provider(provider: Provider, root: str) -> Json:
    fixed = {"min_unit": 1, "step_size": 1, "allocation_ratio": 1.0}
    return {
        "uuid": uuid_of(provider.name),
        "name": provider.name,
        "parent_provider_uuid": provider.parent and uuid_of(provider.parent),
        "root_provider_uuid": uuid_of(root),
        "inventories": {
            resource: {"total": total, "reserved": total - capacity, "max_unit": total, **fixed}
            for resource, (total, capacity, _) in provider.resources.items()
        },
        "traits": sorted(provider.traits),
        "usages": {resource: stocked.used for resource, stocked in provider.resources.items()},
    }


def export(host: HostState) -> Json:
    """Parents come before their children."""
    tree = ProviderTree(host, Inventory(host.machine, host.config))
    return {
        "host": host.name,
        "generation": generation(host),
        "resource_providers": [_provider(provider, host.name) for provider in tree.providers],
        "consumers": {
            uuid_of(f"{host.name}/{name}"): {"name": name, "allocations": allocations_json(held)}
            for name, held in tree.allocations.items()
            if held
        },
        "state": state_view(host),
    }
