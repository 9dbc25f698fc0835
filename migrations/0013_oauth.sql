-- A browser that is signed in to the server's own pages.
CREATE TABLE browser_sessions (
  session_hash TEXT PRIMARY KEY,
  user_key INTEGER NOT NULL REFERENCES users,
  signed_in_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX browser_sessions_by_user ON browser_sessions (user_key, signed_in_at);

CREATE INDEX browser_sessions_by_age ON browser_sessions (signed_in_at);

-- The RSA keys that sign access and ID tokens. The newest is in use.
CREATE TABLE oauth_keys (
  key_id TEXT PRIMARY KEY,
  private_jwk TEXT NOT NULL,
  created_at INTEGER NOT NULL
) STRICT;

CREATE TABLE oauth_clients (
  -- Renewed each time that the client registers, so the lowest have been idle longest.
  registration INTEGER PRIMARY KEY AUTOINCREMENT,
  -- A hash of the metadata, so every installation of an app shares a row.
  client_id TEXT NOT NULL UNIQUE,
  metadata TEXT NOT NULL
) STRICT;

-- What a device was granted, if it signed in through OAuth. Its tokens are in access_tokens.
CREATE TABLE oauth_logins (
  device_key INTEGER PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
  -- A hash of the part that all the login's refresh tokens share.
  login_hash TEXT NOT NULL UNIQUE,
  client_id TEXT NOT NULL,
  scope TEXT NOT NULL
) STRICT;

CREATE INDEX oauth_logins_by_client ON oauth_logins (client_id);

-- A user's consent to one authorisation code or device code. It ends with the browser's session.
CREATE TABLE oauth_consents (
  code_hash TEXT PRIMARY KEY,
  session_hash TEXT NOT NULL REFERENCES browser_sessions ON DELETE CASCADE,
  expires_at INTEGER NOT NULL,
  -- When the code was exchanged, and for which login.
  spent_at INTEGER,
  login_hash TEXT
) STRICT, WITHOUT ROWID;

CREATE INDEX oauth_consents_by_session ON oauth_consents (session_hash);

CREATE INDEX oauth_consents_by_expiry ON oauth_consents (expires_at);

CREATE TABLE oauth_device_codes (
  request_key INTEGER PRIMARY KEY,
  code_hash TEXT NOT NULL UNIQUE,
  -- NULL once a user has answered. An answer that left no consent was a refusal.
  user_code TEXT UNIQUE,
  client_id TEXT NOT NULL,
  scope TEXT NOT NULL,
  expires_at INTEGER NOT NULL,
  polled_at INTEGER
) STRICT;

-- A user's leave, given in a browser, for one replacement of their cross-signing keys.
CREATE TABLE reset_approvals (
  session_hash TEXT PRIMARY KEY REFERENCES browser_sessions ON DELETE CASCADE,
  expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
