-- The latest receipt of each kind from each user, local or remote.
CREATE TABLE receipts (
  room_key INTEGER NOT NULL,
  user_id TEXT NOT NULL,
  -- A thread root's ID, 'main', or empty for an unthreaded receipt.
  thread_id TEXT NOT NULL,
  type TEXT NOT NULL CHECK (type IN ('m.read', 'm.read.private')),
  event_id TEXT NOT NULL,
  -- The event's history position, which only ever rises.
  event_position INTEGER NOT NULL,
  event_offset INTEGER NOT NULL,
  ts INTEGER NOT NULL,
  -- The receipt's own stream position.
  position INTEGER NOT NULL,
  PRIMARY KEY (room_key, user_id, thread_id, type)
) STRICT, WITHOUT ROWID;

CREATE INDEX receipts_by_position ON receipts (room_key, position);

-- How far each local user has read: the furthest of their receipts and of their own messages.
CREATE TABLE read_positions (
  user_key INTEGER NOT NULL,
  room_key INTEGER NOT NULL,
  -- As in receipts.
  thread_id TEXT NOT NULL,
  position INTEGER NOT NULL,
  PRIMARY KEY (user_key, room_key, thread_id)
) STRICT, WITHOUT ROWID;

-- One row for each event that notifies anyone, however many that is.
CREATE TABLE notifications (
  room_key INTEGER NOT NULL,
  -- Each kind is counted apart, so that a flood of one cannot hide another.
  in_thread INTEGER NOT NULL,
  highlights_anyone INTEGER NOT NULL,
  -- The event's key, which is also its stream position.
  position INTEGER NOT NULL,
  -- A thread root's ID, or 'main'.
  thread_id TEXT NOT NULL,
  -- NULL for a remote sender.
  sender_key INTEGER,
  -- A JSON array of lists of push actions. An outcome is 0 for no notification, n for the nth of
  -- these lists, and -n if that list highlights.
  actions TEXT NOT NULL,
  -- The outcome under the default rules, and a JSON object of those that differ, by user key.
  outcome INTEGER NOT NULL,
  exceptions TEXT,
  PRIMARY KEY (room_key, in_thread, highlights_anyone, position)
) STRICT, WITHOUT ROWID;
