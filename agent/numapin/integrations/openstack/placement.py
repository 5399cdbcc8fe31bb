"""Makes an OpenStack Placement service agree with a host's export. A repeat changes nothing."""

from typing import Any

from numapin.integrations.http_client import Client
from numapin.model.endpoint import Endpoint
from numapin.model.errors import HostCannot

OWNER = {"project_id": "numapin", "user_id": "numapin"}  # other consumers are never touched

Json = dict[str, Any]


def _amounts(allocations: Json) -> Json:
    return {provider: held["resources"] for provider, held in allocations.items()}


class _Sync:
    def __init__(self, endpoint: Endpoint) -> None:
        headers = {"OpenStack-API-Version": "placement 1.36"}
        headers |= {"X-Auth-Token": endpoint.token} if endpoint.token else {}
        self.client, self.changed = Client(endpoint, headers), False

    def get(self, path: str) -> Any:
        return self.client.call("GET", path)

    def write(self, method: str, path: str, body: Json | None = None) -> None:
        self.client.call(method, path, body)
        self.changed = True

    def drop_outdated(self, providers: list[Json], consumers: Json) -> set[str]:
        """Returns the consumers that are right as they are."""
        paths = (f"/resource_providers/{provider['uuid']}/allocations" for provider in providers)
        right = set()
        for consumer in {consumer for path in paths for consumer in self.get(path)["allocations"]}:
            held, wanted = self.get(f"/allocations/{consumer}"), consumers.get(consumer)
            if wanted and _amounts(held["allocations"]) == _amounts(wanted["allocations"]):
                right.add(consumer)
            elif held.get("project_id") == OWNER["project_id"]:
                self.write("DELETE", f"/allocations/{consumer}")
        return right

    def describe(self, provider: Json) -> None:
        for part, names in (("inventories", "resource_classes"), ("traits", "traits")):
            path, wanted = f"/resource_providers/{provider['uuid']}/{part}", provider[part]
            now = self.get(path)
            if wanted != (sorted(now[part]) if part == "traits" else now[part]):
                for name in (name for name in wanted if name.startswith("CUSTOM_")):
                    self.write("PUT", f"/{names}/{name}")
                self.write("PUT", path, now | {part: wanted})

    def run(self, export: Json) -> None:
        wanted = {provider["uuid"]: provider for provider in export["resource_providers"]}
        there = self.get(f"/resource_providers?in_tree={next(iter(wanted))}")["resource_providers"]
        right = self.drop_outdated(there, export["consumers"])
        parents = {provider["uuid"]: provider["parent_provider_uuid"] for provider in there}
        kept = {
            uuid
            for uuid, parent in parents.items()
            if uuid in wanted and wanted[uuid]["parent_provider_uuid"] == parent
        }
        for uuid in sorted(parents.keys() - kept, key=lambda uuid: uuid in parents.values()):
            self.write("DELETE", f"/resource_providers/{uuid}")
        for uuid, provider in wanted.items():
            if uuid not in kept:
                keys = ("uuid", "name", "parent_provider_uuid")
                self.write("POST", "/resource_providers", {key: provider[key] for key in keys})
            self.describe(provider)
        if missing := {
            consumer: {"allocations": held["allocations"], "consumer_generation": None, **OWNER}
            for consumer, held in export["consumers"].items()
            if consumer not in right
        }:
            self.write("POST", "/allocations", missing)


def synchronise(endpoint: Endpoint, export: Json) -> bool:
    """Returns whether anything changed."""
    sync = _Sync(endpoint)
    try:
        sync.run(export)
    except (LookupError, TypeError, AttributeError) as error:
        message = f"{endpoint.url}: its replies are not Placement's"
        raise HostCannot(message, "give the root of its API, of version 1.36 or later") from error
    return sync.changed
