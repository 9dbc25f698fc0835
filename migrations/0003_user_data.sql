CREATE TABLE profiles (
  user_key INTEGER PRIMARY KEY REFERENCES users,
  -- The whole profile as one JSON object.
  fields TEXT NOT NULL
) STRICT;

CREATE TABLE account_data (
  user_key INTEGER NOT NULL REFERENCES users,
  -- Empty for global data. Not a room key: the server need not know the room.
  room_id TEXT NOT NULL,
  type TEXT NOT NULL,
  content TEXT NOT NULL,
  position INTEGER NOT NULL,
  PRIMARY KEY (user_key, room_id, type)
) STRICT;

CREATE INDEX account_data_by_position ON account_data (user_key, position);
