-- Who a user is at an OpenID Connect provider. The row outlives deactivation, so that the same
-- person does not simply get a new account.
CREATE TABLE linked_identities (
  issuer TEXT NOT NULL,
  subject TEXT NOT NULL,
  user_key INTEGER NOT NULL REFERENCES users,
  PRIMARY KEY (issuer, subject),
  UNIQUE (user_key, issuer)
) STRICT, WITHOUT ROWID;

-- Each is good for one login, and ends with the device or the browser session that asked for it.
CREATE TABLE login_tokens (
  token_hash TEXT PRIMARY KEY,
  user_key INTEGER NOT NULL REFERENCES users,
  device_key INTEGER REFERENCES devices ON DELETE CASCADE,
  session_hash TEXT REFERENCES browser_sessions ON DELETE CASCADE,
  expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX login_tokens_by_user ON login_tokens (user_key);

CREATE INDEX login_tokens_by_device ON login_tokens (device_key);

CREATE INDEX login_tokens_by_session ON login_tokens (session_hash);
