"""The Python API for a host. Programs reach it only through what `numapin` exports."""
