-- Refusals in a row, of one call, one operation or one service. They take over from the proxy's
-- counts of denied calls, which held a call back for half a minute.
CREATE TABLE streaks (
    caller TEXT NOT NULL,
    subject TEXT NOT NULL,
    last INTEGER NOT NULL,
    streak BLOB NOT NULL,
    PRIMARY KEY (caller, subject)
) WITHOUT ROWID;
