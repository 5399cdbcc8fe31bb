"""Describes the extension module to cffi. setup.py runs this from the project's root."""

from pathlib import Path

from cffi import FFI

header = Path("csrc/numapin.h").read_text()

ffi = FFI()
ffi.cdef(header.partition("/* cdef begin */")[2].partition("/* cdef end */")[0])
ffi.set_source(
    "numapin.plan._core",
    '#include "numapin.h"',
    sources=[f"csrc/{name}.c" for name in ("fit", "cover", "closeness", "merge")],
    depends=sorted(str(path) for path in Path("csrc").glob("*.h")),
    include_dirs=["csrc"],
    extra_compile_args=["-std=c11", "-O2", "-fvisibility=hidden"],
)
