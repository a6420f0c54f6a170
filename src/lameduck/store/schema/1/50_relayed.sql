-- The runs that a proxy began. Such a run has no end of its own, and may be open in several replicas.
CREATE TABLE relayed_runs (run TEXT NOT NULL PRIMARY KEY, shared INTEGER NOT NULL) WITHOUT ROWID;
