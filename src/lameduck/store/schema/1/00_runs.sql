-- Written for SQLite; Postgres renames the types. Times are microseconds since the epoch.

CREATE TABLE meta (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    caller TEXT NOT NULL,
    state TEXT NOT NULL,
    owner TEXT,                 -- who has it entered, alive or not
    nonce TEXT NOT NULL,        -- salts its digests and idempotency keys
    code TEXT,                  -- why it is parked
    retry_at INTEGER,
    moved_to TEXT,              -- the id of the store that it was transferred to
    started INTEGER NOT NULL,
    updated INTEGER NOT NULL
);
CREATE INDEX runs_by_state ON runs (state, updated, id);

CREATE TABLE handoffs (run TEXT PRIMARY KEY, body BLOB NOT NULL);

CREATE TABLE needs (
    run TEXT NOT NULL,
    capability TEXT NOT NULL,
    declared INTEGER,           -- as given when the run was entered
    total INTEGER,              -- with what it added since; NULL if it only used the capability
    depends INTEGER NOT NULL,   -- 1 once admitted before any cutoff
    unfinished INTEGER NOT NULL, -- 0 only if the run is over
    PRIMARY KEY (run, capability)
) WITHOUT ROWID;
CREATE INDEX needs_by_capability ON needs (capability);
CREATE INDEX needs_unfinished ON needs (capability, run) WHERE unfinished = 1;

CREATE TABLE reservations (
    capability TEXT NOT NULL,
    run TEXT NOT NULL,
    caller TEXT NOT NULL,
    owner TEXT NOT NULL,
    calls INTEGER NOT NULL,
    PRIMARY KEY (capability, run, caller)
) WITHOUT ROWID;
CREATE INDEX reservations_by_run ON reservations (run);

-- No row is deleted, or a stamp could come again.
CREATE TABLE demand (
    capability TEXT NOT NULL,
    caller TEXT NOT NULL,
    reserved INTEGER NOT NULL CHECK (reserved BETWEEN 0 AND 4611686018427387904),
    stamp INTEGER NOT NULL,     -- grows with each count and reservation
    PRIMARY KEY (capability, caller)
) WITHOUT ROWID;
CREATE INDEX demand_changes ON demand (stamp);

-- Steps and receipts keep their rowids, so that concurrent runs append to the same pages.
CREATE TABLE steps (
    chain TEXT NOT NULL,
    key TEXT NOT NULL,
    seq INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    state TEXT NOT NULL,
    capability TEXT NOT NULL,
    tool TEXT NOT NULL,
    effect TEXT NOT NULL,
    digest TEXT NOT NULL,
    grp TEXT,
    owner TEXT NOT NULL,
    started INTEGER NOT NULL,
    ended INTEGER,
    error TEXT,
    arguments BLOB,
    result BLOB,
    unknown INTEGER,            -- 1 in that state. An index on state would change with each outcome.
    PRIMARY KEY (chain, key)
);
CREATE INDEX steps_unknown ON steps (chain, unknown) WHERE unknown = 1;
CREATE INDEX steps_by_group ON steps (chain, grp) WHERE grp IS NOT NULL;

-- Large arguments and results. In the steps table they would be rewritten with each outcome.
CREATE TABLE payloads (
    chain TEXT NOT NULL,
    key TEXT NOT NULL,
    part TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (chain, key, part)
);

-- A group stands here from its first write until it is whole or undone.
CREATE TABLE open_groups (run TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (run, id)) WITHOUT ROWID;

CREATE TABLE saved (
    run TEXT NOT NULL,
    name TEXT NOT NULL,
    depends_on TEXT,
    value BLOB NOT NULL,
    PRIMARY KEY (run, name)
);

CREATE TABLE receipts (
    chain TEXT NOT NULL,
    seq INTEGER NOT NULL,
    kind TEXT NOT NULL,
    digest TEXT NOT NULL,
    signature TEXT,             -- "signer.signature", on losses and handoffs
    body BLOB NOT NULL,
    PRIMARY KEY (chain, seq)
);

CREATE TABLE heads (
    chain TEXT PRIMARY KEY,
    first INTEGER NOT NULL,     -- earlier receipts were pruned
    seq INTEGER NOT NULL,
    digest TEXT NOT NULL,
    signature TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE standings (
    caller TEXT NOT NULL,
    capability TEXT NOT NULL,
    source TEXT NOT NULL,
    evidence BLOB NOT NULL,
    PRIMARY KEY (caller, capability, source)
) WITHOUT ROWID;
CREATE INDEX standings_by_capability ON standings (capability);

-- Every capability that a caller has used.
CREATE TABLE capabilities (
    name TEXT NOT NULL,
    caller TEXT NOT NULL,
    answered INTEGER,
    samples BLOB,               -- what its latest steps cost
    PRIMARY KEY (name, caller)
);
