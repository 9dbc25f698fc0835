-- The presence of local and remote users. A user with no row is offline.
CREATE TABLE presence (
  user_id TEXT PRIMARY KEY,
  -- The user is online until idle_at, then unavailable until offline_at, and then offline.
  idle_at INTEGER NOT NULL,
  offline_at INTEGER NOT NULL,
  last_active_at INTEGER,
  -- Counts only while the user is online. Another server may say that its user is not active.
  currently_active INTEGER NOT NULL DEFAULT 1,
  status_msg TEXT,
  -- The local device that last said the user was online.
  active_device INTEGER,
  -- The state that syncs were last told of, and the stream position at which they were told.
  announced TEXT NOT NULL CHECK (announced IN ('online', 'unavailable', 'offline')),
  position INTEGER NOT NULL,
  -- Whether that change is worth ending a long-poll for.
  is_news INTEGER NOT NULL,
  -- When the announced state stops being true.
  lapses_at INTEGER AS (CASE announced WHEN 'online' THEN idle_at WHEN 'unavailable' THEN offline_at END)
) STRICT, WITHOUT ROWID;

CREATE INDEX presence_by_position ON presence (position);

CREATE INDEX presence_by_lapse ON presence (lapses_at) WHERE lapses_at IS NOT NULL;
