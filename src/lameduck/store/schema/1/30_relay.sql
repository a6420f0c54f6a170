-- What the proxy remembers beside its runs. A call is named by a digest that includes its caller.

-- A write stands here from its intent until its outcome is known.
CREATE TABLE relay_holds (
    caller TEXT NOT NULL,
    call TEXT NOT NULL,
    chain TEXT NOT NULL,
    key TEXT NOT NULL,
    until INTEGER NOT NULL,
    sent_key TEXT,              -- the idempotency key, if the server honours one
    task TEXT,                  -- the server's task, whose end is the answer
    PRIMARY KEY (caller, call, key)
) WITHOUT ROWID;

CREATE TABLE relay_denials (
    caller TEXT NOT NULL,
    call TEXT NOT NULL,
    tries INTEGER NOT NULL,
    until INTEGER NOT NULL,
    phrase TEXT NOT NULL,
    PRIMARY KEY (caller, call)
) WITHOUT ROWID;

-- The contracts that a run's model may be planning by.
CREATE TABLE relay_baselines (
    run TEXT NOT NULL,
    capability TEXT NOT NULL,
    served TEXT,
    began TEXT,
    called TEXT,
    told TEXT,
    PRIMARY KEY (run, capability)
) WITHOUT ROWID;

CREATE TABLE relay_contracts (digest TEXT PRIMARY KEY, definition BLOB NOT NULL);
