CREATE TABLE profiles (
  user_key INTEGER PRIMARY KEY REFERENCES users,
  -- The whole profile as one JSON object.
  fields TEXT NOT NULL,
  -- Counts changes of display name and avatar. The user's rooms have those up to spread_revision.
  revision INTEGER NOT NULL DEFAULT 0,
  spread_revision INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE account_data (
  user_key INTEGER NOT NULL REFERENCES users,
  -- Empty for global data. Not a room key: the server need not know the room.
  room_id TEXT NOT NULL,
  type TEXT NOT NULL,
  position INTEGER NOT NULL,
  -- For m.push_rules, only how the user's rules differ from the defaults.
  content TEXT NOT NULL,
  PRIMARY KEY (user_key, room_id, type)
) STRICT;

CREATE INDEX account_data_by_position ON account_data (user_key, position);

-- Lets a room find whose push rules have changed since it last read them.
CREATE INDEX push_settings_by_position ON account_data (position)
  WHERE room_id = '' AND type IN ('m.push_rules', 'm.ignored_user_list');

CREATE TABLE filters (
  -- Renewed by every upload, so it orders a user's filters by when they were last uploaded.
  filter_key INTEGER PRIMARY KEY,
  user_key INTEGER NOT NULL REFERENCES users,
  -- A hash of the definition.
  filter_id TEXT NOT NULL,
  definition TEXT NOT NULL,
  UNIQUE (user_key, filter_id)
) STRICT;
