"""NUMA placement. The names listed here are the whole Python API; see docs/api.md."""

__version__ = "0.2.0"
__all__ = [
    "Agent",
    "Amount",
    "BadInput",
    "Fit",
    "Hint",
    "HostCannot",
    "Merged",
    "NumapinError",
    "Refused",
    "Request",
    "fit",
    "merge",
]

# Every start of numapin runs this file, so it imports nothing, not even typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from numapin.api.agent import Agent
    from numapin.api.shapes import Request
    from numapin.model.errors import BadInput, HostCannot, NumapinError, Refused
    from numapin.plan.core import Amount, Fit, Hint, Merged, fit, merge
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'numapin' has no attribute {name!r}")
        from importlib import import_module

        from numapin.model import errors

        home = {"Agent": "api.agent", "Request": "api.shapes"}.get(name, "plan.core")
        return getattr(errors, name, None) or getattr(import_module(f"numapin.{home}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
