-- What leads to a listening proxy's caller: a token, a subject or an MCP session, each as a digest.
CREATE TABLE caller_aliases (
    alias TEXT NOT NULL PRIMARY KEY,
    credential TEXT NOT NULL,   -- the digest of the first credential that the caller came with
    until INTEGER               -- NULL for a subject, which lasts
) WITHOUT ROWID;
CREATE INDEX caller_aliases_by_end ON caller_aliases (until);

-- Leads from a write that may be the same, for all that anyone can tell, to one that has a hold.
CREATE TABLE similar_writes (
    likeness TEXT NOT NULL,
    caller TEXT NOT NULL,
    call TEXT NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (likeness, caller, call)
) WITHOUT ROWID;
CREATE INDEX similar_writes_by_end ON similar_writes (until);
