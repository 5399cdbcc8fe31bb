"""A verification as one self-contained HTML page, from the JSON of topology and verify."""

import math
from collections.abc import Iterator
from importlib.resources import files

import jinja2

from numapin.model.idset import IdSet
from numapin.model.quantity import counted, format_bytes
from numapin.reports.views import Json

WIDTH, GAP, PAD, CELL, LINE = 1080, 56, 14, 26, 26
COLOURS = ("#0072b2", "#8f5aa8", "#5c6f82", "#a86400", "#3b8ea5", "#6b7a1e", "#b0508a", "#5560c8")


def _node_box(node: Json, machine: Json, workloads: list[Json], width: float) -> Json:
    """Positions are relative to the box."""
    cores = [IdSet.parse(core["cpus"]) for core in machine["cores"] if core["node"] == node["id"]]
    threads, across = max(map(len, cores), default=0), int((width - 2 * PAD) // (CELL + 4))
    cells: list[Json] = [
        {
            "cpu": cpu,
            "x": PAD + index % across * (CELL + 4),
            "y": 40 + (index // across * threads + turn) * 20 + index // across * 4,
            "owner": next((w for w in workloads if w["exclusive"] and cpu in w["set"]), None),
        }
        for index, core in enumerate(cores)
        for turn, cpu in enumerate(core)
    ]
    y = max((cell["y"] + 28 for cell in cells), default=40)
    rows = [
        {"workload": w, "label": w["name"]}
        for w in workloads
        if w["set"] & IdSet.parse(node["cpus"]) and w["exclusive"]
    ]
    rows += [
        {"workload": w, "label": f"{w['name']} (shared)"}
        for w in workloads
        if not w["exclusive"] and w["set"].first in IdSet.parse(node["cpus"])
    ]
    for device in machine["devices"]:
        owner = next((w for w in workloads if device["pci_address"] in w["devices"]), None)
        if device["node"] == node["id"] and (owner or (device["netdevs"] and not device["pf"])):
            kind = "VF" if device["pf"] else "NIC" if device["netdevs"] else "PCI"
            label = f"{kind} {(device['netdevs'] or [device['pci_address']])[0]}"
            rows.append({"device": device["pci_address"], "label": label, "owner": owner})
    for index, row in enumerate(rows):
        row["y"] = y + index * LINE
    memory = format_bytes(node["memory_bytes"]) if node["memory_bytes"] else "no memory"
    kind = {"gpu": " GPU", "far": " far"}.get(node["kind"], "")
    return {
        "id": node["id"],
        "memory": memory + kind,
        "cells": cells,
        "rows": rows,
        "height": y + len(rows) * LINE + 6,
    }


def _flows(workload: Json, machine: Json) -> Iterator[tuple[int, int, str | None, str]]:
    """The node that the workload ran on, the remote node, the device there, and what crossed."""
    homes = [node["id"] for node in machine["nodes"] if IdSet.parse(node["cpus"]) & workload["set"]]
    for check in (check for check in workload["checks"] if check["verdict"] == "failed" and homes):
        for flow in check["evidence"].get("flows", ()):
            for node, packets in flow["packets_by_cpu_node"].items():
                if flow["device_node"] not in (None, int(node)):
                    yield (
                        int(node),
                        flow["device_node"],
                        flow["device"],
                        f"{counted(packets, 'packet')} {flow['direction']}",
                    )
        remote: dict[int, int] = {}
        for kind, sizes in check["evidence"].get("bytes_by_kind", {}).items():
            for node, size in sizes.items():
                if int(node) not in homes and (
                    kind != "file" or size >= check["evidence"]["remote_bytes"] / 2
                ):
                    remote[int(node)] = remote.get(int(node), 0) + size
        yield from (
            (homes[0], node, None, f"{format_bytes(size)} of {check['name']}")
            for node, size in remote.items()
        )


def _arrow(start: Json, end: Json, workload: Json, device: str | None, width: float) -> Json:
    def height_of(box: Json, key: str, value: object, otherwise: int) -> float:
        return float(
            box["y"]
            + next((r["y"] + 11 for r in box["rows"] if value and r.get(key) == value), otherwise)
        )

    y1, y2 = height_of(start, "workload", workload, 20), height_of(end, "device", device, 20)
    leaves = 1 if end["x"] >= start["x"] else -1
    enters = 1 if end["x"] <= start["x"] else -1
    x1, x2 = (
        box["x"] + (width - PAD if side > 0 else PAD)
        for box, side in ((start, leaves), (end, enters))
    )
    x2 += enters * 4
    curve = (x1 + 60 * leaves, y1, x2 + 60 * enters, y2, x2, y2)
    return {"path": f"M{x1:.0f} {y1:.0f} C" + " ".join(f"{number:.0f}" for number in curve)}


def render(machine: Json, report: Json) -> str:
    workloads = [
        {**workload, "set": IdSet.parse(workload["cpus"]), "colour": COLOURS[index % len(COLOURS)]}
        for index, workload in enumerate(report["workloads"])
    ]
    shown = [node for node in machine["nodes"] if node["kind"] != "empty"]
    columns = min(len(shown), max(2, math.ceil(math.sqrt(len(shown)))), 5)
    gap = GAP if columns < 4 else GAP // 2
    width = (WIDTH - gap * columns) / columns
    boxes = {node["id"]: _node_box(node, machine, workloads, width) for node in shown}
    y, listed = 2, list(boxes.values())
    for row in (listed[first : first + columns] for first in range(0, len(listed), columns)):
        height = max(box["height"] for box in row)
        for column, box in enumerate(row):
            box.update(x=2 + column * (width + gap), y=y, height=height)
        y += height + 20
    arrows = [
        _arrow(boxes[start], boxes[end], workload, device, width)
        | {"text": f"{workload['name']}: {text}, between nodes {start} and {end}"}
        for workload in workloads
        for start, end, device, text in _flows(workload, machine)
        if start in boxes and end in boxes
    ]
    template = files("numapin.reports").joinpath("page.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(
        template
    )
    empty = IdSet.of(node["id"] for node in machine["nodes"] if node["kind"] == "empty")
    return page.render(
        report=report,
        workloads=workloads,
        boxes=listed,
        arrows=arrows,
        empty=empty,
        width=width,
        size=(WIDTH, y),
        cell=CELL,
        pad=PAD,
    )
