"""The HTML report, in a real browser."""

import os
import re
import shutil
import subprocess

import pytest

from numapin.host.sysfs import read_machine
from numapin.host.tree import Folder
from numapin.model.idset import IdSet
from numapin.reports.page import render
from numapin.verify.check import SETTING, UNSEEN, Check, Result, Subject, Verification

HOSTILE = "<img src=x onerror=alert(1)>"

# Loads the page into a frame, and reports what the browser laid out.
MEASURE = """<iframe src="report.html" width="1200" height="900" onload="
    const page = this.contentDocument, all = (s) => [...page.querySelectorAll(s)];
    const boxes = all('.node').map((e) => e.getBoundingClientRect());
    const meet = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
    const outside = all('svg text').filter((e) => e.getBoundingClientRect().right > e.parentNode.querySelector('.node').getBoundingClientRect().right);
    document.title = [boxes.length, boxes.filter((a) => boxes.some((b) => meet(a, b))).length, outside.length,
        all('.flow').filter((e) => e.getBBox().width > 20).length, all('img, script, link').length,
        page.documentElement.scrollWidth <= 1200].join(' ')"></iframe>"""


def check(name, verdict, **evidence):
    return Check(
        name,
        UNSEEN if verdict == "not measured" else SETTING,
        verdict == "failed",
        HOSTILE,
        evidence=evidence,
    )


def report(far_node):
    flow = {
        "device": "0000:01:01.0",
        "device_node": far_node,
        "direction": "sent",
        "packets_by_cpu_node": {"0": 500},
    }
    sizes = {"anonymous": {"0": 1 << 20, str(far_node): 1 << 30}}
    checks = [
        check("traffic", "failed", flows=[flow]),
        check("memory", "failed", bytes_by_kind=sizes, remote_bytes=1 << 30),
        check("cpuset", "ok"),
    ]
    subject = Subject(
        "upf" * 40, "/", IdSet.parse("2-3"), IdSet(1), True, devices=("0000:01:01.0",)
    )
    return Verification([Result(subject, {}, [], checks)], seconds=5)


@pytest.mark.parametrize("nodes", [2, 34])
def test_the_page_lays_out_in_chromium(machine, file, tmp_path, nodes):
    if not (browser := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    machine.times(nodes, cores=8, threads=2).nic("ens1f0", 1, nodes - 1, vfs=1)
    page = render(read_machine(Folder(str(machine.root))), report(nodes - 1))
    assert not re.search(r"https?:|<script", page)
    file("report.html", page)
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom""".split()
    flags += [f"--user-data-dir={tmp_path}/profile", *["--no-sandbox"] * (os.geteuid() == 0)]
    dom = subprocess.run(
        [browser, *flags, file("measure.html", MEASURE).as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    # Nodes, overlapping nodes, overflowing labels, arrows, injected elements, and whether it fits.
    assert f"<title>{nodes} 0 0 2 0 true</title>" in dom
