-- What it takes to find one owner's drafts, and those that have been kept long enough.
CREATE INDEX drafts_by_owner ON drafts (owner, id);
CREATE INDEX drafts_by_age ON drafts (contract, updated);
CREATE INDEX request_keys_by_draft ON request_keys (draft);

-- How long a contract's drafts are kept after their last change. With no row, for good.
CREATE TABLE retentions (contract TEXT NOT NULL PRIMARY KEY, retain INTEGER NOT NULL) WITHOUT ROWID;
