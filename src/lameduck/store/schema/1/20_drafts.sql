CREATE TABLE contracts (
    name TEXT PRIMARY KEY,
    noun TEXT NOT NULL,
    revision TEXT,
    handler TEXT,
    lifetime INTEGER,
    registered INTEGER NOT NULL,
    listed INTEGER,
    cutoff INTEGER,
    deadline INTEGER,
    successor TEXT,
    remedy TEXT,
    closed INTEGER,
    reason TEXT,
    passed INTEGER NOT NULL
) WITHOUT ROWID;

-- Each shape that a contract has had. A later one accepts all that an earlier one did.
CREATE TABLE revisions (
    contract TEXT NOT NULL,
    seq INTEGER NOT NULL,
    digest TEXT NOT NULL,
    registered INTEGER NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (contract, seq)
);

CREATE TABLE drafts (
    id TEXT PRIMARY KEY,
    contract TEXT NOT NULL,
    status TEXT NOT NULL,
    owner TEXT NOT NULL,
    created INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    promised INTEGER,
    exported INTEGER,
    migrations INTEGER NOT NULL,
    payload BLOB NOT NULL
);
CREATE INDEX drafts_by_status ON drafts (contract, status, id);
CREATE INDEX drafts_by_promise ON drafts (contract, promised)
    WHERE promised IS NOT NULL AND status <> 'completed';

CREATE TABLE originals (
    draft TEXT NOT NULL,
    seq INTEGER NOT NULL,
    contract TEXT NOT NULL,
    migrated INTEGER NOT NULL,
    payload BLOB NOT NULL,
    PRIMARY KEY (draft, seq)
);

-- Idempotency keys, as digests, with the request that first brought each.
CREATE TABLE request_keys (
    key TEXT PRIMARY KEY,
    request TEXT NOT NULL,
    draft TEXT NOT NULL
) WITHOUT ROWID;

-- Work that the gate alone has admitted, and that the application has not finished.
CREATE TABLE passes (
    contract TEXT NOT NULL,
    owner TEXT NOT NULL,
    PRIMARY KEY (contract, owner)
) WITHOUT ROWID;

-- Counts per minute, hour and day, and with a span of 0 for all time.
CREATE TABLE tallies (
    contract TEXT NOT NULL,
    span INTEGER NOT NULL,
    start INTEGER NOT NULL,
    shard INTEGER NOT NULL,     -- so that writers do not queue for one row
    opened INTEGER NOT NULL DEFAULT 0,
    completed INTEGER NOT NULL DEFAULT 0,
    migrated INTEGER NOT NULL DEFAULT 0,
    resumed INTEGER NOT NULL DEFAULT 0,
    rejected INTEGER NOT NULL DEFAULT 0,
    late INTEGER NOT NULL DEFAULT 0,
    exported INTEGER NOT NULL DEFAULT 0,
    review INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (contract, span, start, shard)
) WITHOUT ROWID;
