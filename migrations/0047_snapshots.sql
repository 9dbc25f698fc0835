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

-- Cuts each large table into the ranges of keys that its pages in R2 hold. A range ends at its row's
-- key, which is padded with zeros, and begins after the row before.
CREATE TABLE snapshot_pages (
  table_name TEXT NOT NULL,
  key_0 ANY NOT NULL,
  key_1 ANY NOT NULL,
  key_2 ANY NOT NULL,
  key_3 ANY NOT NULL,
  -- JSON that describes the page. A trigger empties this when a row in the range changes.
  page TEXT,
  PRIMARY KEY (table_name, key_0, key_1, key_2, key_3)
) STRICT, WITHOUT ROWID;
