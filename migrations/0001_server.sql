-- The server's identity, written once at first start.
CREATE TABLE server (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  name TEXT NOT NULL,
  -- Random, and renewed when the database goes back in time. Tokens and cursors carry it.
  epoch TEXT NOT NULL,
  -- Random, and renewed with every change of settings or keys, so that each isolate reloads them.
  version TEXT NOT NULL
) STRICT;

CREATE TABLE signing_keys (
  key_id TEXT PRIMARY KEY,
  seed TEXT NOT NULL,
  created_at INTEGER NOT NULL,
  expired_at INTEGER
) STRICT, WITHOUT ROWID;

CREATE TABLE settings (
  name TEXT PRIMARY KEY,
  value TEXT NOT NULL
) STRICT, WITHOUT ROWID;

-- The last stream position handed out. Everything that a sync reads from D1 shares this counter.
CREATE TABLE stream (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  position INTEGER NOT NULL
) STRICT;

INSERT INTO stream (only_row, position) VALUES (1, 0);

-- Always empty. Inserting a row is how a statement fails the batch that it is in.
CREATE TABLE stale (
  never INTEGER CONSTRAINT stale CHECK (0)
) STRICT;
