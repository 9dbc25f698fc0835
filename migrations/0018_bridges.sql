-- The bridges that were added in the console. A change renews the server's version.
CREATE TABLE bridges (
  bridge_id TEXT PRIMARY KEY,
  as_token_hash TEXT NOT NULL UNIQUE,
  -- The rest of its registration, as a JSON object.
  registration TEXT NOT NULL
) STRICT, WITHOUT ROWID;
