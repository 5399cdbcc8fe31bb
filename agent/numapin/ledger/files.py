"""Small files that readers see whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from numapin.model.errors import HostCannot


def read_file(path: str) -> str | None:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None


def remove_file(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


@contextmanager
def drafted(path: str, text: str, durable: bool = False, public: bool = False) -> Iterator[None]:
    """Writes first, and puts the file in place if the block succeeds.

    A durable file outlasts a power cut, and only root may read it unless it is public.
    """
    folder, name = os.path.split(path)
    draft = f"{folder}/.{name}.new"
    try:
        for level in (os.path.dirname(folder), folder):
            if not os.path.isdir(level):
                os.makedirs(level, exist_ok=True)
                os.chmod(level, 0o755)
        with open(draft, "w", encoding="utf-8") as file:
            os.fchmod(file.fileno(), 0o600 if durable and not public else 0o644)
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())
    except OSError as error:
        with suppress(OSError):
            os.unlink(draft)
        hint = "free some space on that file system, or mend it, and try again"
        raise HostCannot(f"cannot write {path}: {error.strerror}", hint) from error
    try:
        yield
    except BaseException:
        remove_file(draft)
        raise
    os.replace(draft, path)


def write_whole(path: str, text: str, durable: bool = False, public: bool = False) -> None:
    with drafted(path, text, durable, public):
        pass


def sync_folder(path: str) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
