-- Other servers' public keys. They stay after they expire, since old events still need them.
CREATE TABLE server_keys (
  server_name TEXT NOT NULL,
  key_id TEXT NOT NULL,
  public_key TEXT NOT NULL,
  valid_until INTEGER NOT NULL,
  -- Its server lists it among its old keys, so it may have signed events but signs no requests.
  retired INTEGER NOT NULL,
  PRIMARY KEY (server_name, key_id)
) STRICT, WITHOUT ROWID;

-- The latest list of keys that each server signed, to pass on as a notary.
CREATE TABLE key_documents (
  server_name TEXT PRIMARY KEY,
  valid_until INTEGER NOT NULL,
  json TEXT NOT NULL
) STRICT;

-- Servers that lately failed to give a key that was wanted of them.
CREATE TABLE key_failures (
  server_name TEXT PRIMARY KEY,
  failed_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX key_failures_by_age ON key_failures (failed_at);

CREATE TABLE openid_tokens (
  token_hash TEXT PRIMARY KEY,
  user_key INTEGER NOT NULL REFERENCES users,
  expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX openid_tokens_by_user ON openid_tokens (user_key, expires_at);
