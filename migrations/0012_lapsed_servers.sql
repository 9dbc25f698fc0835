-- Servers that have been unreachable for so long that rooms hand nothing over for them.
CREATE TABLE lapsed_servers (
  server_name TEXT PRIMARY KEY,
  -- The server's outbox keeps moving this on, so a row that it has lost track of does no harm.
  expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
