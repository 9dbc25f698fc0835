-- The server's identity, written once at first start. Of this row, an archive holds only the name.
CREATE TABLE server (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  name TEXT NOT NULL,
  -- Random, and renewed when the database goes back in time. Tokens and cursors carry it.
  epoch TEXT NOT NULL,
  -- The stream position up to which the epoch before still holds. NULL in the first epoch.
  epoch_position INTEGER,
  -- Set from the start of an epoch until objects and other servers have been brought into it.
  recovering INTEGER NOT NULL DEFAULT 0,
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

-- Durable Objects cannot be listed, so those that no other table implies are named in these two.
CREATE TABLE outboxes (
  name TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

CREATE TABLE jobs (
  -- The job as canonical JSON.
  name TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

-- The backup that is under way. Times are in milliseconds, by D1's clock.
CREATE TABLE snapshot (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  backup_id TEXT NOT NULL,
  migrations INTEGER NOT NULL,
  heard_at INTEGER NOT NULL,
  paused_at INTEGER,
  -- The lease. Writes are refused until then.
  paused_until INTEGER,
  -- Set once the pause has ended with everything copied.
  paused_for INTEGER
) STRICT;

-- The restore that is under way, or that made this server.
CREATE TABLE restoration (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  -- The archive's checksum.
  archive TEXT NOT NULL,
  server_name TEXT NOT NULL,
  -- Of the secret that the command which is loading it was given.
  key_hash TEXT NOT NULL,
  -- The number of the archive's last record that has been loaded.
  loaded INTEGER NOT NULL DEFAULT 0,
  finished INTEGER NOT NULL DEFAULT 0
) STRICT;
