#!/usr/bin/python3
"""Verifies again and again on one compilation, running a script inside each window."""

import json
import subprocess
import time
import traceback

from numapin.usecases.site import Site
from numapin.usecases.verify import verify
from numapin.verify.probes import Probes

probes = Probes()
while True:
    with open("/run/verifier.in") as jobs:
        job = json.load(jobs)

    def progress(stage, seconds, job=job):
        if seconds:
            subprocess.run(["bash", "-ec", job["during"]], check=True, timeout=90)
            time.sleep(seconds)

    probes.events = job["events"] or {}
    try:
        view = verify(Site(), Site().read_config(), job["name"], job["seconds"], probes, progress)
    except Exception:
        view = {"error": traceback.format_exc()}
    with open("/run/verifier.out", "w") as replies:
        json.dump(view, replies)
