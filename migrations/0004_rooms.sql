CREATE TABLE rooms (
  room_key INTEGER PRIMARY KEY AUTOINCREMENT,
  room_id TEXT NOT NULL UNIQUE,
  version TEXT NOT NULL,
  -- Random, and renewed by every commit. A commit fails unless it was built on this value.
  revision TEXT NOT NULL,
  -- The forward extremities, as a JSON array. Empty if no local user has ever been in the room.
  extremities TEXT NOT NULL,
  -- The stream positions of the room's latest change of any kind, and of its state.
  position INTEGER NOT NULL DEFAULT 0,
  state_position INTEGER NOT NULL DEFAULT 0,
  -- Those of its latest event, and of its latest event of a type that moves it up a room list.
  event_position INTEGER NOT NULL DEFAULT 0,
  bump_position INTEGER NOT NULL DEFAULT 0,
  joined_count INTEGER NOT NULL DEFAULT 0,
  invited_count INTEGER NOT NULL DEFAULT 0,
  published INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX rooms_by_position ON rooms (position);

CREATE INDEX published_rooms ON rooms (published) WHERE published;

CREATE TABLE events (
  -- Taken from the stream counter, so a batch knows the keys of the events that it inserts.
  event_key INTEGER PRIMARY KEY,
  -- A reference hash from room version 3 on, and any text before that.
  event_id TEXT NOT NULL UNIQUE,
  room_key INTEGER NOT NULL,
  type TEXT NOT NULL,
  state_key TEXT,
  sender TEXT NOT NULL,
  contains_url INTEGER NOT NULL,
  -- Its origin_server_ts, and whether that is far from when it took its place in the history.
  sent_at INTEGER NOT NULL,
  untimely INTEGER NOT NULL,
  -- An outlier has passed only the checks on its own auth events. An out-of-band event, such as an
  -- invite to a room that this server is not in, has passed none and is no part of the graph.
  outcome TEXT NOT NULL
    CHECK (outcome IN ('accepted', 'soft-failed', 'rejected', 'outlier', 'out-of-band')),
  -- For a state event, the IDs of its auth events as a JSON array, so that SQL can walk auth chains.
  auth_ids TEXT,
  -- It is this server's duty to send the event to the others in the room.
  relay INTEGER NOT NULL,
  -- The history position is the pair, and is NULL for an event outside the timeline. A live event
  -- has its stream position and an offset of 0. An event backfilled into the gap before a live
  -- event has that event's position and a negative offset.
  position INTEGER,
  backfill_offset INTEGER,
  follows_gap INTEGER NOT NULL DEFAULT 0,
  -- The state before the event, if known: room_state at the position state_base and, for an event
  -- off the room's main line, a short JSON array of state_deltas laid over it in order.
  state_base INTEGER,
  state_deltas TEXT,
  -- From that state: the history visibility, the sender's member event, and the event replaced.
  visibility TEXT,
  sender_member INTEGER,
  replaces INTEGER,
  redacted_by INTEGER
) STRICT;

CREATE INDEX events_in_history ON events (room_key, position, backfill_offset)
  WHERE position IS NOT NULL;

-- The other events are in order of time already, so an ordinary message needs no entry here.
CREATE INDEX untimely_events ON events (room_key, sent_at, position, backfill_offset)
  WHERE untimely;

-- With events_in_history, this lets a purge find all of a room's events.
CREATE INDEX events_outside_history ON events (room_key) WHERE position IS NULL;

CREATE TABLE event_json (
  event_key INTEGER PRIMARY KEY,
  json TEXT NOT NULL
) STRICT;

-- Each room's current state and every change to it. A row is part of the current state from the
-- stream position `since` up to, but not including, `until`, which is 2^53 - 1 while it holds.
CREATE TABLE room_state (
  room_key INTEGER NOT NULL,
  type TEXT NOT NULL,
  state_key TEXT NOT NULL,
  since INTEGER NOT NULL,
  until INTEGER NOT NULL,
  event_key INTEGER NOT NULL,
  -- NULL unless this is a member event.
  membership TEXT,
  PRIMARY KEY (room_key, type, state_key, since)
) STRICT, WITHOUT ROWID;

CREATE INDEX room_state_changes ON room_state (room_key, since);

CREATE INDEX room_state_in_force ON room_state (room_key, membership, until, since);

-- Finds the rooms of a user from any server, at any stream position.
CREATE INDEX room_state_by_member ON room_state (state_key, membership, until)
  WHERE membership IS NOT NULL;

CREATE TABLE state_deltas (
  delta_key INTEGER NOT NULL,
  type TEXT NOT NULL,
  state_key TEXT NOT NULL,
  -- NULL where the delta takes this piece of state away.
  event_key INTEGER,
  membership TEXT,
  PRIMARY KEY (delta_key, type, state_key)
) STRICT, WITHOUT ROWID;

-- Stretches of history that are still to be fetched, each lying just before a stream position.
CREATE TABLE gaps (
  room_key INTEGER NOT NULL,
  position INTEGER NOT NULL,
  -- The backfill offset of the oldest event fetched so far, and the IDs of the next to ask for.
  filled_to INTEGER NOT NULL,
  frontier TEXT NOT NULL,
  -- The depth of the event after the gap, and when that event arrived.
  ceiling INTEGER NOT NULL,
  opened_at INTEGER NOT NULL,
  PRIMARY KEY (room_key, position)
) STRICT, WITHOUT ROWID;

-- Redactions of events that have not arrived.
CREATE TABLE waiting_redactions (
  room_key INTEGER NOT NULL,
  target_id TEXT NOT NULL,
  event_key INTEGER NOT NULL,
  -- The server whose events the sender may redact, or NULL if they had the power to redact any.
  only_from TEXT,
  PRIMARY KEY (room_key, target_id, event_key)
) STRICT, WITHOUT ROWID;

-- Each server's number of joined users, and the stream positions of its latest stay in the room.
CREATE TABLE room_servers (
  room_key INTEGER NOT NULL,
  server_name TEXT NOT NULL,
  joined INTEGER NOT NULL,
  since INTEGER NOT NULL,
  until INTEGER NOT NULL,
  PRIMARY KEY (room_key, server_name)
) STRICT, WITHOUT ROWID;

CREATE INDEX room_servers_by_server ON room_servers (server_name, until);

-- Each local user's latest membership of each room.
CREATE TABLE memberships (
  user_key INTEGER NOT NULL,
  room_key INTEGER NOT NULL,
  membership TEXT NOT NULL,
  event_key INTEGER NOT NULL,
  position INTEGER NOT NULL,
  -- The user's latest stay in the room: 0 and 0 if there was none, and until 2^53 - 1 if it lasts.
  joined_since INTEGER NOT NULL,
  joined_until INTEGER NOT NULL,
  forgotten INTEGER NOT NULL DEFAULT 0,
  -- Only for an out-of-band membership: the room as another server described it, as a JSON array.
  stripped_state TEXT,
  -- The server that took an out-of-band knock, which is the one to tell if it is taken back.
  via TEXT,
  PRIMARY KEY (user_key, room_key)
) STRICT, WITHOUT ROWID;

CREATE INDEX memberships_by_room ON memberships (room_key, membership, position);

CREATE TABLE transactions (
  event_key INTEGER PRIMARY KEY,
  device_key INTEGER NOT NULL,
  room_key INTEGER NOT NULL,
  -- The part of the request's path between the room ID and the transaction ID.
  endpoint TEXT NOT NULL,
  txn_id TEXT NOT NULL,
  UNIQUE (device_key, room_key, endpoint, txn_id)
) STRICT;

CREATE TABLE aliases (
  alias TEXT PRIMARY KEY,
  room_key INTEGER NOT NULL,
  creator TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX aliases_by_room ON aliases (room_key);
