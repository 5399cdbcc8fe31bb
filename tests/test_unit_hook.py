"""The unit hook's C program, under sanitizers. It runs without root, so it can leave nothing."""

import os
import subprocess
import tempfile
from pathlib import Path

from tests.test_relay import STRICT

SOURCE = Path(__file__).parents[1] / "packaging/unit_hook.c"
NOBODY = 65534


def test_the_program_gets_none_of_the_environment_and_any_failure_fails_the_unit():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        subprocess.run(["cc", *STRICT.split(), SOURCE, "-o", f"{folder}/hook"], check=True)

        def hook(*command):
            done = subprocess.run(
                [f"{folder}/hook", *command],
                env={"PYTHONHOME": "/nowhere", "ASAN_OPTIONS": "detect_leaks=0"},
                user=None if os.geteuid() else NOBODY,
                capture_output=True,
                text=True,
            )
            return done.returncode, done.stdout

        assert hook("/bin/sh", "-c", "echo $PWD $PYTHONHOME") == (0, "/\n")
        for failing in (["/bin/false"], ["/absent"], ["/bin/sh", "-c", "kill -9 $$"], []):
            assert hook(*failing) == (255, "")
