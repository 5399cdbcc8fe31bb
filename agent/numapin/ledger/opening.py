"""Opens the ledger: under its lock to change it, rebuilding it if need be, or just to read."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from numapin.host.tree import LiveTree
from numapin.ledger.folders import Folders
from numapin.ledger.lock import locked
from numapin.ledger.schema import MIGRATIONS, WHOLE
from numapin.ledger.store import Ledger
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.results import Event, Listener

# SQLite's words for a full or failing disk, which a new file would not cure.
DISK_TROUBLE = ("disk is full", "disk I/O error", "readonly database", "unable to open", "locked")


def _version(db: sqlite3.Connection, path: str) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise HostCannot(
            f"{path} has version {version}, and this numapin reads up to {len(MIGRATIONS)}",
            "upgrade numapin",
        )
    return version


def _migrate(db: sqlite3.Connection, version: int, to: int = len(MIGRATIONS)) -> None:
    for number, step in enumerate(MIGRATIONS[version:to], version + 1):
        db.executescript(f"BEGIN; {step}; PRAGMA user_version = {number}; COMMIT")


def _tables(db: sqlite3.Connection) -> set[tuple[str, str]]:
    columns = "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c"
    return set(db.execute(columns))


def _is_disk_trouble(error: sqlite3.Error) -> bool:
    return any(words in str(error) for words in DISK_TROUBLE)


def _is_damaged(folders: Folders) -> bool:
    """Asks the file itself, since the error of a query may as well be a mistake in the query."""
    path = folders.ledger_file
    try:
        with closing(sqlite3.connect(path)) as db, closing(sqlite3.connect(":memory:")) as model:
            if db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
                return True
            version = _version(db, path)
            _migrate(model, 0, version)
            if version:
                Ledger(db, folders).claims()
            return not _tables(model) <= _tables(db) if version else bool(_tables(db))
    except sqlite3.Error as error:
        return not _is_disk_trouble(error)


def _set_aside(path: str) -> str:
    aside = f"{path}.damaged-{time.time_ns()}"
    os.rename(path, aside)
    with suppress(FileNotFoundError):
        os.rename(f"{path}-journal", f"{aside}-journal")
    return aside


def _connect(folders: Folders, thorough: bool) -> Ledger:
    path = folders.ledger_file
    # Private, because any reader of an SQLite file can hold up its writer.
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    db = sqlite3.connect(path, timeout=30)
    try:
        # A journal that stays allocated lets most releases through on a full disk.
        db.executescript("PRAGMA journal_mode = PERSIST; PRAGMA foreign_keys = ON")
        _migrate(db, _version(db, path))
        if thorough and db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("the integrity check failed")
        ledger = Ledger(db, folders)
        # Damage in what every command reads is mended before the command begins.
        ledger.heavy_claims()
        ledger.light_holding()
        ledger.is_marked(WHOLE)
    except BaseException:
        db.close()
        raise
    return ledger


def _rebuild(
    ledger: Ledger, folders: Folders, tree: LiveTree, aside: str | None, tell: Listener
) -> None:
    from numapin.ledger.recovery import rebuild

    for sentence in rebuild(ledger, folders, tree, aside):
        tell(Event("warning" if sentence.startswith("not ") else "recovered", "", sentence))


@contextmanager
def _opened(folders: Folders, tree: LiveTree, tell: Listener, thorough: bool) -> Iterator[Ledger]:
    aside = None
    try:
        ledger = _connect(folders, thorough)
    except sqlite3.Error as error:
        if _is_disk_trouble(error) or not _is_damaged(folders):
            raise
        aside = _set_aside(folders.ledger_file)
        ledger = _connect(folders, thorough)
    with closing(ledger.db):
        if not ledger.is_marked(WHOLE):
            _rebuild(ledger, folders, tree, aside, tell)
        yield ledger


@contextmanager
def writing(
    folders: Folders, tree: LiveTree, tell: Listener, thorough: bool = False
) -> Iterator[Ledger]:
    path = folders.ledger_file
    with locked(folders.state_dir, tell):
        try:
            with _opened(folders, tree, tell, thorough) as ledger:
                yield ledger
        except sqlite3.Error as error:
            message, hint = f"{path}: {error}", "this is a fault in numapin; please report it"
            if _is_disk_trouble(error):
                hint = "free some space on that disk, or mend it, and try again"
            elif _is_damaged(folders):
                aside = _set_aside(path)
                with closing((ledger := _connect(folders, thorough)).db):
                    _rebuild(ledger, folders, tree, aside, tell)
                hint = "the ledger was damaged, and is rebuilt; try again"
            elif isinstance(error, sqlite3.IntegrityError):
                message = f"the ledger refused to grant a CPU, device or cgroup twice ({error})"
            raise HostCannot(message, hint) from error


@contextmanager
def reading(folders: Folders) -> Iterator[Ledger]:
    """Takes no lock and writes nothing. Raises sqlite3.Error where that is not possible."""
    path = os.path.abspath(folders.ledger_file)
    quoted = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    with closing(sqlite3.connect(f"file:{quoted}?mode=ro", uri=True)) as db:
        _version(db, path)
        yield Ledger(db, folders)


def read_claims(folders: Folders, tree: LiveTree) -> list[Claim]:
    """Where the ledger cannot be read, those that rebuilding it would find."""
    with suppress(sqlite3.Error), reading(folders) as ledger:
        if ledger.is_marked(WHOLE):
            return ledger.claims()
    from numapin.ledger.recovery import gather

    return [found.claim for _, found in sorted(gather(folders, tree).items()) if found]
