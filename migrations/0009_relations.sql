-- Each timeline event that relates to another. A row goes when its event is redacted.
CREATE TABLE relations (
  event_key INTEGER PRIMARY KEY,
  room_key INTEGER NOT NULL,
  -- An ID and not a key, because a child may arrive before its parent.
  parent_id TEXT NOT NULL,
  rel_type TEXT NOT NULL,
  -- Copied from the child's row of events, so that the indexes are in history order.
  position INTEGER NOT NULL,
  backfill_offset INTEGER NOT NULL,
  sender TEXT NOT NULL,
  annotation_key TEXT,
  -- The origin_server_ts of a well-formed edit, and NULL for anything else.
  edited_at INTEGER
) STRICT;

CREATE INDEX relations_by_parent
  ON relations (room_key, parent_id, rel_type, position, backfill_offset);

CREATE INDEX thread_replies ON relations (room_key, position, backfill_offset)
  WHERE rel_type = 'm.thread';
