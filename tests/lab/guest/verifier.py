#!/usr/bin/python3
"""Verifies again and again without starting anew, running a script inside each window."""

import json
import subprocess
import time
import traceback

from numapin.enforce.live import LiveHost
from numapin.lifecycle.site import Site
from numapin.lifecycle.view import View
from numapin.reports.verification import as_json
from numapin.verify import claims, targets
from numapin.verify.counters import Counters
from numapin.verify.probes import LOADERS, Probes

by_loader, site = {name: Probes(name) for name in LOADERS}, Site(LiveHost())
while True:
    with open("/run/verifier.in") as jobs:
        job = json.load(jobs)

    def progress(stage, seconds, job=job):
        if seconds:
            subprocess.run(["bash", "-ec", job["during"]], check=True, timeout=90)
            time.sleep(seconds)

    probes = by_loader[job["loader"]]
    probes.counters = job["events"] and Counters(job["events"])
    try:
        view = View(site, site.read_config())
        if job["pid"]:
            target = targets.of_pid(site.host, job["pid"])
            reply = as_json(targets.verify(view, target, job["seconds"], probes, progress))
        else:
            reply = as_json(claims.verify(view, job["name"], job["seconds"], probes, progress))
    except Exception:
        reply = {"error": traceback.format_exc()}
    with open("/run/verifier.out", "w") as replies:
        json.dump(reply, replies)
