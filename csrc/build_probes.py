"""build_probes.py OUTPUT MACHINE [FLAG ...]: compiles bpf/ into one object, for any kernel."""

import subprocess
import sys
from pathlib import Path

output, machine, *more = sys.argv[1:]
flags = ["-target", "bpf", "-mcpu=v3", "-O2", "-g", "-fdebug-compilation-dir=.", "-Wall"]
command = ["clang", *flags, f"-DFOR_{machine}", *more, "-c", "probes.c"]
subprocess.run(
    [*command, "-o", Path(output).resolve()], cwd=Path(__file__).parents[1] / "bpf", check=True
)
