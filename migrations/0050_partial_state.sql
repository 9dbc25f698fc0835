-- While the room's state lacks members, the stream position at which a join adopted that state.
ALTER TABLE rooms ADD COLUMN partial_since INTEGER;
-- The stream position at which the room's partial state last became whole, or 0.
ALTER TABLE rooms ADD COLUMN whole_at INTEGER NOT NULL DEFAULT 0;
-- The stream position at which a later join last replaced a state that was still partial, or 0.
-- The states before it may lack members for good.
ALTER TABLE rooms ADD COLUMN partial_before INTEGER NOT NULL DEFAULT 0;

-- The join behind each partial state.
CREATE TABLE partial_joins (
  room_key INTEGER PRIMARY KEY,
  event_id TEXT NOT NULL,
  -- Whoever asked for the join has no allowance, so fetching the members is held to none.
  is_exempt INTEGER NOT NULL DEFAULT 0,
  -- The servers that were in the room, as a JSON array that begins with the one that said so.
  -- Each counts as one more joined user in room_servers for as long as this row lasts.
  servers TEXT NOT NULL
) STRICT;

-- The events that were authorised against a partial state, and must be authorised again.
CREATE TABLE provisional_events (
  room_key INTEGER NOT NULL,
  -- 1 once the event has passed against the whole state before it, if it is still soft-failed.
  is_rechecked INTEGER NOT NULL,
  -- A stream position, which puts each event after its parents.
  arrival INTEGER NOT NULL,
  event_id TEXT NOT NULL,
  PRIMARY KEY (room_key, is_rechecked, arrival)
) STRICT, WITHOUT ROWID;
