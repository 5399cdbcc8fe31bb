"""Failures that a user can act on. Only the entry points print them."""

from collections.abc import Iterable


class NumapinError(Exception):
    """A cause, and what to do about it."""

    exit_status = 3

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint

    @property
    def sentence(self) -> str:
        """Both on one line, for a log or for another program's message."""
        return "; ".join(filter(None, (self.message, self.hint)))


class Refused(NumapinError):
    """The request is sound, but cannot be granted now."""

    exit_status = 1


class BadInput(NumapinError):
    """An argument or a file is wrong."""

    exit_status = 2


class HostCannot(NumapinError):
    """This host lacks a feature or a permission, or did not do what it was asked."""

    @staticmethod
    def of(error: OSError) -> "HostCannot":
        place = f"{error.filename}: " if error.filename else ""
        hint = "check the path, its permissions and the space on its disk"
        return HostCannot(f"{place}{error.strerror or error}", hint)


class WriteFailed(HostCannot):
    """The kernel refused a write to one of its files."""

    def __init__(self, path: str, value: object, error: OSError) -> None:
        super().__init__(
            f"cannot write {str(value)!r} to /{path}: {error.strerror}",
            "numapin doctor may tell more",
        )
        self.errno = error.errno


class NoSuchUnit(HostCannot):
    """systemd has not loaded the unit, or has forgotten it."""


def likely(word: str, choices: Iterable[str]) -> str:
    """A hint that names what a misspelt word probably meant."""
    from difflib import get_close_matches

    names = sorted(choices)
    if close := get_close_matches(word[:100].lower(), names, n=1, cutoff=0.7):
        return f"did you mean {close[0]!r}?"
    if not names:
        return ""
    return "choose from: " + ", ".join(names[:24]) + (", ..." if len(names) > 24 else "")


def quoted(value: object) -> str:
    """A user's value, short and with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
