-- The dates on which models are said to end, whether or not this store's work uses them.
CREATE TABLE model_ends (
    capability TEXT NOT NULL,
    source TEXT NOT NULL,       -- a new list replaces all that its source said before
    deadline INTEGER NOT NULL,
    PRIMARY KEY (capability, source)
) WITHOUT ROWID;
