#!/usr/bin/python3
"""Verifies again and again on one compilation, running a script inside each window."""

import json
import subprocess
import time
import traceback

from numapin.enforce.live import LiveHost
from numapin.lifecycle.site import Site
from numapin.lifecycle.view import View
from numapin.reports.verification import as_json
from numapin.verify.claims import verify
from numapin.verify.probes import Probes

probes, site = Probes(), Site(LiveHost())
while True:
    with open("/run/verifier.in") as jobs:
        job = json.load(jobs)

    def progress(stage, seconds, job=job):
        if seconds:
            subprocess.run(["bash", "-ec", job["during"]], check=True, timeout=90)
            time.sleep(seconds)

    probes.events = job["events"] or {}
    try:
        found = verify(
            View(site, site.read_config()), job["name"], job["seconds"], probes, progress
        )
        view = as_json(found)
    except Exception:
        view = {"error": traceback.format_exc()}
    with open("/run/verifier.out", "w") as replies:
        json.dump(view, replies)
