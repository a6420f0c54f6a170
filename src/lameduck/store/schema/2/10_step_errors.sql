-- Errors that a program went on from. A resumed run is given them again, and so takes the same path.
CREATE TABLE step_errors (
    chain TEXT NOT NULL,
    key TEXT NOT NULL,
    number INTEGER NOT NULL,    -- orders the errors of a run
    kind TEXT NOT NULL,
    digest TEXT NOT NULL,       -- of the call's arguments
    times INTEGER NOT NULL,     -- how often in a row the call ended so
    since INTEGER NOT NULL,     -- the receipt of the write that followed it
    summary TEXT NOT NULL,
    body BLOB,                  -- NULL if it comes from format 1, which kept only the summary
    PRIMARY KEY (chain, key, number)
);

INSERT INTO step_errors (chain, key, number, kind, digest, times, since, summary)
SELECT s.chain, s.key, s.seq, 'error', s.digest, 1, w.seq, s.error
FROM steps s JOIN (
    SELECT chain, owner, max(seq) AS seq, max(started) AS started FROM steps
    WHERE effect <> 'read' AND state IN ('done', 'started', 'unknown') AND substr(key, 1, 5) <> 'undo/'
    GROUP BY chain, owner
) w ON w.chain = s.chain AND w.owner = s.owner
WHERE s.state IN ('not_done', 'unknown') AND s.error IS NOT NULL AND substr(s.key, 1, 5) <> 'undo/'
    AND w.seq > s.seq AND w.started >= s.ended
    AND substr(s.chain, 1, 4) = 'run:' AND substr(s.chain, 5) NOT IN (SELECT run FROM relayed_runs);
