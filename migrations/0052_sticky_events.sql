-- The events that are sticky (MSC4354). Upkeep deletes a row once it has expired.
CREATE TABLE sticky_events (
  event_key INTEGER PRIMARY KEY,
  room_key INTEGER NOT NULL,
  -- The stream position from which syncs bring the event, which for a live event is its own.
  -- NULL for a soft-failed event or an outlier that the room's current state does not allow.
  position INTEGER,
  sender TEXT NOT NULL,
  expires_at INTEGER NOT NULL
) STRICT;

CREATE INDEX sticky_events_by_room ON sticky_events (room_key, position);

CREATE INDEX sticky_events_by_expiry ON sticky_events (expires_at);

-- The latest position and expiry of the room's sticky events. They spare most syncs a look at the table.
ALTER TABLE rooms ADD COLUMN sticky_position INTEGER NOT NULL DEFAULT 0;

ALTER TABLE rooms ADD COLUMN sticky_until INTEGER NOT NULL DEFAULT 0;

CREATE INDEX rooms_with_sticky_events ON rooms (sticky_until) WHERE sticky_until > 0;

-- How long the event will be sticky once it is sent.
ALTER TABLE delayed_events ADD COLUMN sticky_ms INTEGER;
