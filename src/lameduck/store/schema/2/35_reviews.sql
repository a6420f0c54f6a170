-- The changes in servers' lists that a person should see. A row stays once it is acknowledged, so
-- that the same change is never news again.
CREATE TABLE contract_reviews (
    capability TEXT NOT NULL,
    previous TEXT NOT NULL,
    contract TEXT NOT NULL,     -- empty if the tool was removed
    seen INTEGER NOT NULL,
    acknowledged INTEGER,
    PRIMARY KEY (capability, previous, contract)
) WITHOUT ROWID;
CREATE INDEX contract_reviews_open ON contract_reviews (seen) WHERE acknowledged IS NULL;
