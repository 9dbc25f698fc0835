CREATE TABLE key_backups (
  backup_key INTEGER PRIMARY KEY AUTOINCREMENT,
  user_key INTEGER NOT NULL REFERENCES users,
  -- Counts up from 1 for each user. The highest always keeps its row, so that none is reused.
  version INTEGER NOT NULL,
  algorithm TEXT NOT NULL,
  auth_data TEXT NOT NULL,
  -- Clients no longer see it. Its sessions are then removed a part at a time.
  deleted INTEGER NOT NULL DEFAULT 0,
  etag INTEGER NOT NULL DEFAULT 0,
  -- Totals of its rows in backup_sessions.
  count INTEGER NOT NULL DEFAULT 0,
  bytes INTEGER NOT NULL DEFAULT 0,
  UNIQUE (user_key, version)
) STRICT;

CREATE TABLE backup_sessions (
  backup_key INTEGER NOT NULL REFERENCES key_backups,
  -- Not a room key: the server need not know the room.
  room_id TEXT NOT NULL,
  session_id TEXT NOT NULL,
  is_verified INTEGER NOT NULL,
  first_message_index INTEGER NOT NULL,
  forwarded_count INTEGER NOT NULL,
  -- The size of the two IDs and the data.
  bytes INTEGER NOT NULL,
  session_data TEXT NOT NULL,
  PRIMARY KEY (backup_key, room_id, session_id)
) STRICT;
