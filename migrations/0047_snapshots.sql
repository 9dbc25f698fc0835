-- What the job that keeps snapshots has to do, and how it last fared. R2 alone says which
-- snapshots there are, since they must outlive this database.
CREATE TABLE snapshot_state (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  -- An admin has asked for a snapshot.
  wanted INTEGER NOT NULL DEFAULT 0,
  -- When the first and the latest attempt since the last snapshot began.
  first_attempt_at INTEGER,
  attempt_at INTEGER,
  failed_at INTEGER,
  failure TEXT,
  -- Counts the times that pages may have fallen out of use since they were last swept.
  sweeps_due INTEGER NOT NULL DEFAULT 0,
  to_verify TEXT,
  verified_id TEXT,
  verified_at INTEGER,
  damage TEXT
) STRICT;

INSERT INTO snapshot_state (only_row) VALUES (1);
