"""Options that several commands share."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any, TypeVar

from numapin.cli import output
from numapin.host.tree import Tree, open_snapshot
from numapin.inputs.documents import Field, Source, parse_documents, read_text
from numapin.inputs.request import CHOICES, overlay
from numapin.integrations.request_files import read_requests
from numapin.lifecycle.site import Site
from numapin.model.config import Config
from numapin.model.errors import BadInput
from numapin.model.request import Request

T = TypeVar("T")

PURPOSES = {
    "policy": "how well it must be aligned, or else be refused",
    "rule": "what counts as aligned",
    "strategy": "fill one node first, or take the emptiest",
    "scope": "align each container of a pod by itself, or all together",
    "cpu-policy": "whether whole CPUs are exclusive",
    "core-kind": "which cores of a hybrid CPU it gets",
    "partition": "whether the kernel balances its threads, or they pin themselves",
    "closeness": "the part of the PCIe tree that its devices must share",
    "memory-tier": "ask for HBM or CXL memory",
    "memory-policy": "how its pages are spread over its nodes",
}
# Each flag, the request file's key that it stands for, its value, and its help.
SINGLE = (
    ("cpus", "N", "a whole number gets CPUs of its own; 500m or 1.5 is a quota on shared ones"),
    ("memory", "SIZE", "the memory to set aside beside its CPUs, such as 4Gi"),
    ("count", "N", "so many workloads, NAME-0 onwards, all or none"),
    ("movable", "BOOL", "false keeps move, drain and rebalance away from it"),
    ("wake-latency", "TIME", "the longest that its idle CPUs may take to wake, such as 10us"),
    ("governor", "NAME", "its CPUs' frequency governor, such as performance"),
    ("scheduler", "POLICY", "its threads' scheduling, such as fifo:50"),
    *((key, "WORD", f"{PURPOSES[key]}: {' | '.join(choices)}") for key, choices in CHOICES.items()),
    ("affinity", "GROUP", "for schedule: on a host that has this group, if any has"),
    ("anti-affinity", "GROUP", "for schedule: on a host that lacks this group"),
)
REPEATED = (
    ("hugepages", "hugepages", "PAGE=SIZE", "a page size and an amount, such as 1Gi=8Gi"),
    ("vf", "vfs", "PF=N", "so many virtual functions of a NIC, or of a pool of the config"),
    ("device", "devices", "POOL=N", "so many devices of a pool of the config, such as gpu=1"),
    ("near", "near", "WHAT", "align with an interface, a PCI address, a pool or workload:NAME"),
    ("option", "options", "NAME", "such as full-pcpus-only; NAME=false turns one off"),
    ("spec", "spec", "KEY=VALUE", "for a VM, a key of OpenStack Nova, such as hw:numa_nodes=2"),
)
SWITCHES = (
    ("shared-cpus", "it may also use the shared CPUs of its nodes"),
    ("secondary-processes", "DPDK's secondary processes can attach to it"),
)
# What people try first. They are taken only so that the refusal can give the portable form.
UNPORTABLE = ("node", "nodes", "numa-node", "mems", "cpuset", "cpuset-cpus", "cpuset-mems")


def add_from(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--from",
        dest="snapshot",
        metavar="PATH",
        help="read a snapshot, or a folder holding sys/, in place of this machine",
    )


def add_request(parser: ArgumentParser, named: bool = True) -> None:
    group = parser.add_argument_group("the request", "Flags take the place of a file's keys.")
    group.add_argument(
        "-f",
        "--file",
        action="append",
        default=[],
        metavar="FILE",
        help="a request in TOML, JSON or YAML, or a pod manifest",
    )
    if named:
        group.add_argument("--name", help="the workload's name")
    for key, value, text in SINGLE:
        group.add_argument(f"--{key}", metavar=value, help=text)
    for key, text in SWITCHES:
        group.add_argument(f"--{key}", nargs="?", const="true", metavar="BOOL", help=text)
    for flag, key, value, text in REPEATED:
        group.add_argument(f"--{flag}", dest=key, action="append", metavar=value, help=text)
    for flag in UNPORTABLE:
        group.add_argument(f"--{flag}", help=SUPPRESS)


def add_allocation(parser: ArgumentParser) -> None:
    text = "what schedule --json printed: grant only from the nodes that it names"
    parser.add_argument("--allocation", metavar="FILE", help=text)


def allocation(args: Namespace) -> Field | None:
    if args.allocation is None:
        return None
    documents = parse_documents(args.allocation, read_text(args.allocation, 64 << 20))
    return documents[0] if documents else Field(None, Source(args.allocation))


def flags(table: dict[str, Any]) -> Field:
    given = {key: value for key, value in table.items() if value is not None}
    return Field(given, Source("command line"))


def parsed(flag: str, text: str, parse: Callable[[str], T]) -> T:
    return Field(text, Source(flag)).parsed(parse)


def request_flags(args: Namespace) -> Field:
    keys = (
        "name",
        *(key for key, _, _ in SINGLE),
        *(key for key, _ in SWITCHES),
        *(key for _, key, _, _ in REPEATED),
        *UNPORTABLE,
    )
    return flags({key: getattr(args, key.replace("-", "_")) for key in keys})


def requests(args: Namespace, default_name: str = "workload") -> list[Request]:
    found = read_requests(args.file, output.remark) if args.file else [Request(default_name)]
    if args.name and len(found) > 1:
        raise BadInput(f"--name is one name, for {len(found)} workloads", "name each in its file")
    return [overlay(request, request_flags(args)) for request in found]


def one_request(args: Namespace, default_name: str = "workload") -> Request:
    first, *more = requests(args, default_name)
    if more:
        raise BadInput(f"{', '.join(args.file)}: holds {len(more) + 1} workloads", "give just one")
    return first


def has_request(args: Namespace) -> bool:
    return bool(args.file or request_flags(args).value)


def site(args: Namespace) -> Site:
    return Site(args.host, args.config, args.state_dir)


def tree_and_config(args: Namespace) -> tuple[Tree, Config]:
    """A snapshot is another machine, so this one's config does not apply unless it is named."""
    if args.snapshot is None:
        return args.host.tree, site(args).read_config()
    return open_snapshot(args.snapshot), site(args).read_config() if args.config else Config()


def config_or_defaults(args: Namespace) -> Config:
    """For commands that must work whatever has happened to the config."""
    try:
        return site(args).read_config()
    except BadInput as error:
        if args.config:
            raise
        output.remark(f"going on with the default config: {error.message}")
        return Config()
