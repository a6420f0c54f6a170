-- What this store has promised as a provider.
CREATE TABLE leases (
    id TEXT NOT NULL,
    capability TEXT NOT NULL,
    part TEXT NOT NULL,         -- which use of the capability, where it has several
    caller TEXT NOT NULL,
    calls INTEGER NOT NULL,     -- that are left
    until INTEGER NOT NULL,
    PRIMARY KEY (id, capability, part)
) WITHOUT ROWID;
CREATE INDEX leases_by_end ON leases (until);

-- What its runs' groups have been promised, so that a resumed group still has it.
CREATE TABLE held_leases (
    run TEXT NOT NULL,
    grp TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (run, grp)
) WITHOUT ROWID;
