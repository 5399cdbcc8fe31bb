"""The ledger: who holds what, in SQLite. opening.py opens it."""

import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress

from numapin.ledger.codec import decode, encode
from numapin.ledger.copies import durable_copies, public_copies
from numapin.ledger.folders import Folders
from numapin.model.claim import Claim
from numapin.model.idset import IdSet
from numapin.model.placement import Holding, MemoryGrant


def _durable_text(claim: Claim) -> str | None:
    """A boot leaves only the grant, so starts and stops need not rewrite this."""
    return encode(claim.as_idle()) if claim.keep else None


class Ledger:
    def __init__(self, db: sqlite3.Connection, folders: Folders) -> None:
        self.db = db
        self.public, self.durable = (
            public_copies(folders.run_dir),
            durable_copies(folders.state_dir),
        )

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

    def light_claims(self) -> list[Claim]:
        return self._select("WHERE light = 1")

    def count_light(self) -> int:
        return int(self.db.execute("SELECT COUNT(*) FROM claims WHERE light = 1").fetchone()[0])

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
        name, text, held = claim.name, encode(claim), claim.holding()
        light = claim.is_light and claim.state == "active"
        shares = " ".join(map(str, held.shares))
        durable = self.durable.changing(name, _durable_text(claim))
        with self.public.changing(name, text), durable, self.db:
            self.db.execute("DELETE FROM claims WHERE name = ?", (name,))
            row = (name, claim.cgroup, light, shares, text)
            self.db.execute("INSERT INTO claims VALUES (?, ?, ?, ?, ?)", row)
            for table, keys in (("cpus", held.cpus), ("devices", held.devices)):
                self.db.executemany(f"INSERT INTO {table} VALUES (?, ?)", ((k, name) for k in keys))
            memory = [(name, *grant) for grant in held.memory if light]
            self.db.executemany("INSERT INTO light_memory VALUES (?, ?, ?, ?)", memory)

    def delete(self, name: str) -> None:
        with self.public.changing(name, None), self.durable.changing(name, None), self.db:
            self.db.execute("DELETE FROM claims WHERE name = ?", (name,))

    def refresh_copies(self, claims: Sequence[Claim]) -> None:
        """After a boot, or a crash between the ledger's write and a copy's."""
        self.public.match({claim.name: encode(claim) for claim in claims})
        self.durable.match({c.name: text for c in claims if (text := _durable_text(c))})

    def is_marked(self, mark: str) -> bool:
        return bool(self.db.execute("SELECT 1 FROM counters WHERE name = ?", (mark,)).fetchone())

    def mark(self, mark: str) -> None:
        with self.db:
            self.db.execute("INSERT OR REPLACE INTO counters VALUES (?, 1)", (mark,))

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
