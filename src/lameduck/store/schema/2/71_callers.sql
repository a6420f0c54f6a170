-- The routes and tools that a mount covers.
CREATE TABLE served (capability TEXT NOT NULL PRIMARY KEY) WITHOUT ROWID;

-- When each retirement was first set. Moving its deadline does not change that.
CREATE TABLE announcements (capability TEXT NOT NULL PRIMARY KEY, at INTEGER NOT NULL) WITHOUT ROWID;

-- Who has called since then.
CREATE TABLE callers (
    capability TEXT NOT NULL,
    caller TEXT NOT NULL,
    calls INTEGER NOT NULL,     -- with those that were refused
    refused INTEGER NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    PRIMARY KEY (capability, caller)
) WITHOUT ROWID;
