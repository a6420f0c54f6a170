-- What the proxies did in each hour. It outlasts their runs, which prune themselves.
-- Each caller has rows of its own, so that callers never wait for each other.
CREATE TABLE relay_counts (
    hour INTEGER NOT NULL,      -- when it began
    server TEXT NOT NULL,
    caller TEXT NOT NULL,
    what TEXT NOT NULL,
    number INTEGER NOT NULL,
    PRIMARY KEY (hour, server, caller, what)
) WITHOUT ROWID;
