CREATE TABLE users (
  user_key INTEGER PRIMARY KEY AUTOINCREMENT,
  user_id TEXT NOT NULL UNIQUE,
  password_hash TEXT,
  admin INTEGER NOT NULL DEFAULT 0,
  guest INTEGER NOT NULL DEFAULT 0,
  locked INTEGER NOT NULL DEFAULT 0,
  suspended INTEGER NOT NULL DEFAULT 0,
  created_at INTEGER NOT NULL,
  deactivated_at INTEGER,
  -- The stream position at which the user asked that those who join later do not see their words.
  erased_position INTEGER
) STRICT;

CREATE TABLE devices (
  -- Never reused, so a new device inherits nothing from a deleted one with the same ID.
  device_key INTEGER PRIMARY KEY AUTOINCREMENT,
  user_key INTEGER NOT NULL REFERENCES users,
  device_id TEXT NOT NULL,
  display_name TEXT,
  last_seen_at INTEGER,
  last_seen_address TEXT,
  UNIQUE (user_key, device_id)
) STRICT;

-- An access token, with the refresh token that was issued beside it.
CREATE TABLE access_tokens (
  token_hash TEXT PRIMARY KEY,
  device_key INTEGER NOT NULL REFERENCES devices ON DELETE CASCADE,
  expires_at INTEGER,
  refresh_hash TEXT,
  -- The token_hash of the row whose refresh token was exchanged for this one.
  replaces TEXT
) STRICT, WITHOUT ROWID;

CREATE INDEX access_tokens_by_device ON access_tokens (device_key);

CREATE UNIQUE INDEX access_tokens_by_refresh ON access_tokens (refresh_hash)
  WHERE refresh_hash IS NOT NULL;

CREATE TABLE registration_tokens (
  token TEXT PRIMARY KEY,
  -- NULL for any number of uses, and for no expiry.
  uses_allowed INTEGER,
  expires_at INTEGER,
  completed INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;

-- Challenges that await an answer: interactive auth, and the nonces of shared-secret registration.
CREATE TABLE auth_sessions (
  session_key INTEGER PRIMARY KEY,
  session_id TEXT NOT NULL UNIQUE,
  -- NULL if the caller has no account.
  user_key INTEGER,
  operation TEXT NOT NULL,
  -- The operation's name, which a fallback page shows. NULL unless this is interactive auth.
  purpose TEXT,
  -- The `auth` object, less any password, with which a fallback page passed a stage.
  passed TEXT,
  -- A JSON object of what the caller need not send again. Never a plain password.
  remembered TEXT NOT NULL,
  expires_at INTEGER NOT NULL
) STRICT;

CREATE INDEX auth_sessions_by_expiry ON auth_sessions (expires_at);

CREATE INDEX auth_sessions_anonymous ON auth_sessions (session_key) WHERE user_key IS NULL;

-- A token bucket for each secret that somebody has lately guessed at.
CREATE TABLE guesses (
  subject_hash TEXT PRIMARY KEY,
  -- When the bucket is full again, after which the row means nothing.
  full_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX guesses_by_expiry ON guesses (full_at);

-- A set-up token that has made an admin never works again, even if that admin goes.
CREATE TABLE spent_set_up_tokens (
  token_hash TEXT PRIMARY KEY
) STRICT, WITHOUT ROWID;

-- Until when each user may have a sync waiting. Rooms wake nobody else.
CREATE TABLE sync_leases (
  -- The highest so far, after each renewal, so that a room can read only what is new to it.
  serial INTEGER PRIMARY KEY,
  user_key INTEGER NOT NULL UNIQUE,
  until INTEGER NOT NULL
) STRICT;
