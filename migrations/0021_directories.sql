-- The rooms that each bridge publishes for a network of its own.
CREATE TABLE network_rooms (
  -- The network's instance_id, which names the bridge too.
  instance_id TEXT NOT NULL,
  room_key INTEGER NOT NULL,
  PRIMARY KEY (instance_id, room_key)
) STRICT, WITHOUT ROWID;

-- Events that were redacted or deleted, and whose words the search index may still hold.
CREATE TABLE search_removals (
  event_key INTEGER PRIMARY KEY
) STRICT;

-- Where a client's walk through a space stopped.
CREATE TABLE space_walks (
  token TEXT PRIMARY KEY,
  user_key INTEGER NOT NULL,
  expires_at INTEGER NOT NULL,
  walk TEXT NOT NULL
) STRICT;

CREATE INDEX space_walks_by_user ON space_walks (user_key, expires_at);
