-- Rooms that nobody here may enter. Not by key: the server need not know the room.
CREATE TABLE blocked_rooms (
  room_id TEXT PRIMARY KEY,
  blocked_by TEXT NOT NULL,
  blocked_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Purges that are under way, and those that ended lately.
CREATE TABLE room_purges (
  purge_id TEXT PRIMARY KEY,
  room_id TEXT NOT NULL,
  -- Local users leave, and nothing is deleted.
  keeps_data INTEGER NOT NULL,
  -- The room that they are moved to.
  successor TEXT,
  -- JSON arrays of the local members and the aliases that the room had.
  members TEXT NOT NULL,
  aliases TEXT NOT NULL,
  started_at INTEGER NOT NULL,
  finished_at INTEGER,
  -- The room's stream position at the end. While it stands, the room has not been used again.
  position INTEGER
) STRICT;

CREATE INDEX room_purges_by_room ON room_purges (room_id, finished_at);

-- Requests to erase a room's older messages.
CREATE TABLE history_purges (
  purge_id TEXT PRIMARY KEY,
  room_key INTEGER NOT NULL,
  -- It takes the messages that lie before this history position and claim to be from before this time.
  position INTEGER NOT NULL,
  backfill_offset INTEGER NOT NULL,
  sent_before INTEGER NOT NULL,
  includes_local INTEGER NOT NULL,
  finished_at INTEGER
) STRICT;

-- Where the stream stood at times past, which tells the age of anything that has a position.
CREATE TABLE stream_marks (
  marked_at INTEGER PRIMARY KEY,
  position INTEGER NOT NULL
) STRICT;

-- Retention has dealt with every event up to this key.
CREATE TABLE retention (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  expired_to INTEGER NOT NULL
) STRICT;

INSERT INTO retention (only_row, expired_to) VALUES (1, 0);
