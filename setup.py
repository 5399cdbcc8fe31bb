"""What pyproject.toml cannot say: the cffi modules, and the probes' object."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class WithProbes(build_py):
    def run(self):
        """Without clang there is no object, and bcc compiles the probes on the host instead."""
        super().run()
        built = Path(self.build_lib, "numapin/bpf/probes.bpf")
        built.unlink(missing_ok=True)
        if shutil.which("clang") and built.parent.is_dir():
            command = [sys.executable, "csrc/build_probes.py", built, platform.machine()]
            subprocess.run(command, check=True)


setup(
    cffi_modules=["csrc/build_ffi.py:ffi", "csrc/build_libbpf.py:ffi"],
    cmdclass={"build_py": WithProbes},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
