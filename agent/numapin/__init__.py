"""NUMA placement. The names listed here are the whole Python API; see docs/api.md."""

from numapin.model.errors import BadInput, NumapinError
from numapin.plan.core import Amount, Fit, Hint, Merged, fit, merge

__version__ = "0.1.0"
__all__ = ["Amount", "BadInput", "Fit", "Hint", "Merged", "NumapinError", "fit", "merge"]
