CREATE TABLE pushers (
  -- Random, since it names an outbox, which must not pass to another user after a restore.
  pusher_id TEXT PRIMARY KEY,
  user_key INTEGER NOT NULL,
  -- The device that last set it.
  device_key INTEGER NOT NULL REFERENCES devices ON DELETE CASCADE,
  app_id TEXT NOT NULL,
  pushkey TEXT NOT NULL,
  app_display_name TEXT NOT NULL,
  device_display_name TEXT NOT NULL,
  profile_tag TEXT,
  lang TEXT NOT NULL,
  -- A JSON object, with the gateway's URL in it.
  data TEXT NOT NULL,
  updated_at INTEGER NOT NULL,
  -- The stream position at which it was made. It is told of nothing older.
  since INTEGER NOT NULL,
  UNIQUE (app_id, pushkey, user_key)
) STRICT, WITHOUT ROWID;

CREATE INDEX pushers_by_user ON pushers (user_key, since);

CREATE INDEX pushers_by_device ON pushers (device_key);
