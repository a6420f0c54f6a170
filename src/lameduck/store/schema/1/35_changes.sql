-- The contracts that servers have listed. Their definitions are in relay_contracts.
CREATE TABLE contract_changes (
    capability TEXT NOT NULL,
    previous TEXT NOT NULL,     -- empty for the first that a caller saw
    contract TEXT NOT NULL,
    seen INTEGER NOT NULL,
    PRIMARY KEY (capability, previous, contract)
) WITHOUT ROWID;
CREATE INDEX contract_changes_by_time ON contract_changes (seen) WHERE previous <> '';
