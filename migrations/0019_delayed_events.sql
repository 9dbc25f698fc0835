-- Events that their senders have asked to be sent later, and what became of the latest.
-- No index holds `since`, so restarting a delay writes one row.
CREATE TABLE delayed_events (
  delay_key INTEGER PRIMARY KEY,
  delay_id TEXT NOT NULL UNIQUE,
  user_key INTEGER NOT NULL REFERENCES users,
  room_key INTEGER NOT NULL,
  type TEXT NOT NULL,
  state_key TEXT,
  -- A hash of the device and the path that scheduled it, if that path has a transaction ID.
  request_hash TEXT UNIQUE,
  -- The time that a bridge gives the event.
  sent_at INTEGER,
  delay_ms INTEGER NOT NULL,
  -- When it was scheduled or last restarted.
  since INTEGER NOT NULL,
  -- Tries at sending it that are under way or whose fate is unknown. With any, it is past recall.
  attempts INTEGER NOT NULL DEFAULT 0,
  finalised_at INTEGER,
  -- With neither of these, a finalised event was cancelled.
  event_id TEXT,
  error TEXT,
  content TEXT NOT NULL
) STRICT;

CREATE INDEX delayed_events_by_user ON delayed_events (user_key, finalised_at);

CREATE INDEX delayed_events_by_end ON delayed_events (finalised_at);

CREATE INDEX delayed_events_by_room ON delayed_events (room_key);
