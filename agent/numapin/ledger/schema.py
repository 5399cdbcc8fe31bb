"""The ledger's tables. Step n takes a ledger of version n to version n + 1; steps never change."""

MIGRATIONS = (
    """
    CREATE TABLE claims (
        name TEXT PRIMARY KEY,
        cgroup TEXT UNIQUE,
        light INTEGER NOT NULL,  -- running in a scope of ours, with no CPU or device to itself
        shares TEXT NOT NULL,    -- its sets of shared CPUs, separated by spaces
        claim TEXT NOT NULL
    );
    CREATE INDEX claims_by_weight ON claims (light, shares);
    -- The keys of these two make a double grant impossible, whatever the planner says.
    CREATE TABLE cpus (
        cpu INTEGER PRIMARY KEY,
        name TEXT NOT NULL REFERENCES claims ON DELETE CASCADE
    );
    CREATE TABLE devices (
        pci_address TEXT PRIMARY KEY,
        name TEXT NOT NULL REFERENCES claims ON DELETE CASCADE
    );
    CREATE TABLE light_memory (
        name TEXT NOT NULL REFERENCES claims ON DELETE CASCADE,
        node INTEGER NOT NULL,
        page_bytes INTEGER NOT NULL,
        size_bytes INTEGER NOT NULL,
        PRIMARY KEY (name, node, page_bytes)
    ) WITHOUT ROWID;
    CREATE INDEX light_memory_by_node ON light_memory (node, page_bytes, size_bytes);
    CREATE TABLE counters (name TEXT PRIMARY KEY, value REAL NOT NULL);
    """,
)

# Rows of `counters` that say what has been done to this ledger.
WHOLE = "whole"  # it has all that the copies had, so it is neither new nor half rebuilt
COPIED = "copied"  # its claims have their durable copies and their labels
