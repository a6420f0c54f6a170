-- The latest notice on each matter. It outlives the standing that it set, so that a replay of it
-- cannot bring back what an operator has lifted.
CREATE TABLE notices (
    capability TEXT NOT NULL,
    caller TEXT NOT NULL,
    source TEXT NOT NULL,
    place INTEGER NOT NULL,
    PRIMARY KEY (capability, caller, source)
) WITHOUT ROWID;

CREATE TABLE notices_seen (
    digest TEXT NOT NULL PRIMARY KEY
) WITHOUT ROWID;
