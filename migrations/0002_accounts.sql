CREATE TABLE users (
  user_key INTEGER PRIMARY KEY AUTOINCREMENT,
  user_id TEXT NOT NULL UNIQUE,
  password_hash TEXT,
  admin INTEGER NOT NULL DEFAULT 0,
  created_at INTEGER NOT NULL,
  deactivated_at INTEGER,
  -- The user asked that people who join a room later do not see what they wrote in it.
  erased INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE devices (
  -- Never reused, so a new device inherits nothing from a deleted one with the same ID.
  device_key INTEGER PRIMARY KEY AUTOINCREMENT,
  user_key INTEGER NOT NULL REFERENCES users,
  device_id TEXT NOT NULL,
  display_name TEXT,
  UNIQUE (user_key, device_id)
) STRICT;

CREATE TABLE access_tokens (
  token_hash TEXT PRIMARY KEY,
  device_key INTEGER NOT NULL REFERENCES devices ON DELETE CASCADE,
  expires_at INTEGER
) STRICT, WITHOUT ROWID;

CREATE INDEX access_tokens_by_device ON access_tokens (device_key);
