"""NUMA placement. The names listed here are the whole Python API; see docs/api.md."""

__version__ = "0.1.0"
__all__ = ["Amount", "BadInput", "Fit", "Hint", "Merged", "NumapinError", "fit", "merge"]

# Every start of numapin runs this file, so it imports nothing, not even typing.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from numapin.model.errors import BadInput, NumapinError
    from numapin.plan.core import Amount, Fit, Hint, Merged, fit, merge
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'numapin' has no attribute {name!r}")
        from numapin.model import errors
        from numapin.plan import core

        return getattr(errors, name, None) or getattr(core, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
