"""The ledger: SQLite, one writer at a time, rebuilt from its mirror when damaged."""

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress

from numapin.ledger.codec import decode, encode
from numapin.ledger.mirror import Mirror
from numapin.ledger.schema import MIGRATIONS
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.model.placement import Holding, MemoryGrant

FILE = "ledger.sqlite"


class Ledger:
    def __init__(self, db: sqlite3.Connection, mirror: Mirror) -> None:
        self.db, self.mirror = db, mirror

    def _select(self, where: str, *values: object) -> list[Claim]:
        claims = []
        for name, text in self.db.execute(f"SELECT name, claim FROM claims {where}", values):
            try:
                claims.append(decode(text))
            except ValueError as error:
                raise sqlite3.DatabaseError(f"claim {name} is damaged") from error
        return sorted(claims, key=lambda claim: claim.name)

    def get(self, name: str) -> Claim | None:
        return next(iter(self._select("WHERE name = ?", name)), None)

    def claims(self) -> list[Claim]:
        return self._select("")

    def heavy_claims(self) -> list[Claim]:
        return self._select("WHERE light = 0")

    def light_claims_to_relist(self, everywhere: IdSet, avoid: IdSet) -> list[Claim]:
        """Those whose own list of CPUs is not their share less `avoid`. Only they are decoded."""
        stale = """WHERE light = 1 AND shares = ?
            AND json_extract(claim, '$.settings."cpuset.cpus"') != ?"""
        return [
            claim
            for shares in self._light_shares()
            if shares != str(everywhere)
            for cpus in [IdSet.union(map(IdSet.parse, shares.split())) - avoid]
            for claim in self._select(stale, shares, str(cpus))
        ]

    def _light_shares(self) -> list[str]:
        return [
            row[0] for row in self.db.execute("SELECT DISTINCT shares FROM claims WHERE light = 1")
        ]

    def overlapping(self, cgroup: str) -> list[Claim]:
        """Claims on this cgroup, on one above it, or on one inside it."""
        parts = cgroup.split("/")
        line = ["/".join(parts[:end]) for end in range(2, len(parts) + 1)]
        where = f"WHERE cgroup IN ({','.join('?' * len(line))}) OR (cgroup > ? AND cgroup < ?)"
        return self._select(where, *line, cgroup + "/", cgroup + "0")  # "0" follows "/"

    def light_holding(self) -> Holding:
        """All light claims as one, so that their number does not slow a new claim down."""
        memory = self.db.execute(
            "SELECT node, page_bytes, SUM(size_bytes) FROM light_memory GROUP BY 1, 2"
        )
        return Holding(
            "shared workloads",
            memory=tuple(MemoryGrant(*row) for row in memory),
            shares=tuple(
                IdSet.parse(cpus) for text in self._light_shares() for cpus in text.split()
            ),
        )

    def put(self, claim: Claim) -> None:
        name, text, held = claim.name, encode(claim), claim.placement.holding()
        light = claim.is_light and claim.state == "active"
        shares = " ".join(map(str, held.shares))
        with self.db:
            self.db.execute("DELETE FROM claims WHERE name = ?", (name,))
            row = (name, claim.cgroup, light, shares, text)
            self.db.execute("INSERT INTO claims VALUES (?, ?, ?, ?, ?)", row)
            for table, keys in (("cpus", held.cpus), ("devices", held.devices)):
                self.db.executemany(f"INSERT INTO {table} VALUES (?, ?)", ((k, name) for k in keys))
            memory = [(name, *grant) for grant in held.memory if light]
            self.db.executemany("INSERT INTO light_memory VALUES (?, ?, ?, ?)", memory)
        self.mirror.put(name, text)

    def delete(self, name: str) -> None:
        with self.db:
            self.db.execute("DELETE FROM claims WHERE name = ?", (name,))
        self.mirror.delete(name)

    def refresh_mirror(self, claims: list[Claim]) -> None:
        """After a boot, or a crash between the two writes."""
        mirrored = set(self.mirror.names())
        for claim in claims:
            if self.mirror.get(claim.name) != claim:
                self.mirror.put(claim.name, encode(claim))
        for name in mirrored - {claim.name for claim in claims}:
            self.mirror.delete(name)

    def count(self, increments: Mapping[str, float]) -> None:
        """For metrics, which a full disk may lose."""
        if not increments:
            return
        with suppress(sqlite3.OperationalError), self.db:
            self.db.executemany(
                "INSERT INTO counters VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET value = value + excluded.value",
                increments.items(),
            )

    def counters(self) -> dict[str, float]:
        return dict(self.db.execute("SELECT name, value FROM counters"))


def _version(db: sqlite3.Connection, path: str) -> int:
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise HostCannot(
            f"{path} has version {version}, and this numapin reads up to {len(MIGRATIONS)}",
            "upgrade numapin",
        )
    return version


def _is_damage(error: sqlite3.Error) -> bool:
    """As opposed to a full or failing disk, which a new file would not cure."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def _connect(path: str, mirror: Mirror) -> Ledger:
    # Private, because any reader of an SQLite file can hold up its writer.
    os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    db = sqlite3.connect(path, timeout=30)
    try:
        # A journal that stays allocated lets most releases through on a full disk.
        db.executescript("PRAGMA journal_mode = PERSIST; PRAGMA foreign_keys = ON")
        version, ledger = _version(db, path), Ledger(db, mirror)
        for number, step in enumerate(MIGRATIONS[version:], version + 1):
            db.executescript(f"BEGIN; {step}; PRAGMA user_version = {number}; COMMIT")
        # An empty ledger beside a mirror that is not was lost, or is half rebuilt.
        if not db.execute("SELECT 1 FROM counters WHERE name = 'whole'").fetchone():
            for claim in mirror.claims():
                with suppress(sqlite3.IntegrityError):
                    ledger.put(claim)
            with db:
                db.execute("INSERT INTO counters VALUES ('whole', 1)")
    except BaseException:
        db.close()
        raise
    return ledger


def _set_aside(path: str) -> str:
    aside = f"{path}.damaged-{time.time_ns()}"
    os.rename(path, aside)
    with suppress(FileNotFoundError):
        os.rename(f"{path}-journal", f"{aside}-journal")
    return aside


def _open_whole(path: str, mirror: Mirror, thorough: bool) -> tuple[Ledger, str | None]:
    ledger = None
    try:
        ledger = _connect(path, mirror)
        ledger.heavy_claims()
        ledger.light_holding()
        if thorough and ledger.db.execute("PRAGMA integrity_check(1)").fetchone() != ("ok",):
            raise sqlite3.DatabaseError("the integrity check failed")
        return ledger, None
    except sqlite3.Error as error:
        if ledger:
            ledger.db.close()
        if not _is_damage(error):
            raise
    aside = _set_aside(path)
    return _connect(path, mirror), aside


@contextmanager
def writing(
    state_dir: str, run_dir: str, thorough: bool = False
) -> Iterator[tuple[Ledger, str | None]]:
    """The ledger under its lock, and where a damaged one was set aside."""
    path = f"{state_dir}/{FILE}"
    try:
        os.makedirs(state_dir, exist_ok=True)
        lock = os.open(f"{state_dir}/lock", os.O_CREAT | os.O_RDWR, 0o600)
    except OSError as error:
        raise HostCannot(f"{state_dir}: {error.strerror}", "make it a writable folder") from error
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        ledger, aside = _open_whole(path, Mirror(run_dir), thorough)
        with closing(ledger.db):
            yield ledger, aside
    except sqlite3.Error as error:
        if _is_damage(error):
            hint = f"it was set aside as {_set_aside(path)} and will be rebuilt; try again"
        else:
            hint = "free some space on that disk, or mend it, and try again"
        raise HostCannot(f"{path}: {error}", hint) from error
    finally:
        os.close(lock)


@contextmanager
def reading(state_dir: str, run_dir: str) -> Iterator[Ledger]:
    """Takes no lock and writes nothing. Raises sqlite3.Error where that is not possible."""
    path = os.path.abspath(f"{state_dir}/{FILE}")
    quoted = "".join(f"%{byte:02x}" for byte in os.fsencode(path))
    with closing(sqlite3.connect(f"file:{quoted}?mode=ro", uri=True)) as db:
        _version(db, path)
        yield Ledger(db, Mirror(run_dir))


def read_claims(state_dir: str, run_dir: str) -> list[Claim]:
    try:
        with reading(state_dir, run_dir) as ledger:
            return ledger.claims()
    except sqlite3.Error:
        return Mirror(run_dir).claims()
