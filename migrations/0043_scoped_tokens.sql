-- Tokens that open only the admin routes of one scope, for a machine that takes backups or reads metrics.
CREATE TABLE scoped_tokens (
  name TEXT PRIMARY KEY,
  token_hash TEXT NOT NULL UNIQUE,
  scope TEXT NOT NULL,
  -- A JSON array of age recipients. All that a backup token reads is encrypted to them.
  recipients TEXT CHECK ((recipients IS NOT NULL) = (scope = 'backup')),
  -- An admin's user ID, or the operator's. The token works only while its maker is an admin.
  created_by TEXT NOT NULL,
  created_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
