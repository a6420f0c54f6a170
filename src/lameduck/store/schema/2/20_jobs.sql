-- The unfinished runs of jobs. Those that wait for the same thing stand together in the index, so a
-- pass asks about that thing once, and reads none of them until it has changed.
CREATE TABLE jobs (
    run TEXT PRIMARY KEY,
    caller TEXT NOT NULL,
    name TEXT NOT NULL,
    waits_for TEXT NOT NULL,    -- the capability that stops it, or ''
    seen TEXT NOT NULL,         -- a digest of that capability's standings when it was judged
    due INTEGER NOT NULL,       -- when to look at it again, even if they stay the same
    entries INTEGER NOT NULL,
    tries INTEGER NOT NULL,     -- entries in a row that got no further
    progress INTEGER NOT NULL,  -- the most steps that it has had behind it
    problem TEXT,               -- why it needs a person
    arguments BLOB NOT NULL
);
CREATE INDEX jobs_by_wait ON jobs (caller, name, waits_for, seen, due, run);
CREATE INDEX jobs_with_problems ON jobs (run) WHERE problem IS NOT NULL;

-- The error that ended a run's last entry, masked.
CREATE TABLE run_errors (run TEXT PRIMARY KEY, error TEXT NOT NULL);

-- The capabilities whose steps a run has moved to a successor.
CREATE TABLE successions (
    run TEXT NOT NULL,
    capability TEXT NOT NULL,
    successor TEXT NOT NULL,
    PRIMARY KEY (run, capability)
) WITHOUT ROWID;

CREATE INDEX runs_by_code ON runs (code, retry_at, id) WHERE code IS NOT NULL;

-- An alert stands here from its first delivery until its cause has gone.
CREATE TABLE deliveries (
    channel TEXT NOT NULL,      -- a callback's name, or the digest of an address
    alert TEXT NOT NULL,
    owner TEXT,                 -- who is sending it, alive or not
    tries INTEGER NOT NULL,
    due INTEGER,                -- NULL once it is delivered
    PRIMARY KEY (channel, alert)
) WITHOUT ROWID;
