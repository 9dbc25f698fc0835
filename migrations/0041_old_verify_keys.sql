-- Keys that this server signed with before it was imported, of which only the public half is left.
CREATE TABLE old_verify_keys (
  key_id TEXT PRIMARY KEY,
  public_key TEXT NOT NULL,
  expired_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
