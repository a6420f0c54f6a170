-- An agent's conversations. Their turns and calls are steps, with keys that start "agent-NUMBER/".
CREATE TABLE conversations (
    run TEXT NOT NULL,
    number INTEGER NOT NULL,
    scope TEXT NOT NULL,    -- the key of the step that it is held in, or ''
    history TEXT NOT NULL,  -- a digest of what it follows on from
    prompt TEXT NOT NULL,   -- a digest of what the agent was asked
    opening TEXT NOT NULL,  -- both as lines of text, shortened and masked, for the handoff
    PRIMARY KEY (run, number)
);
