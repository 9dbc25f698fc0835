-- A delayed event that is sent once a participant has gone from a room on the LiveKit server.
CREATE TABLE delegated_leaves (
  delay_key INTEGER PRIMARY KEY REFERENCES delayed_events ON DELETE CASCADE,
  livekit_room TEXT NOT NULL,
  identity TEXT NOT NULL,
  -- When it is sent unless LiveKit has the participant by then. NULL while they are connected.
  expected_by INTEGER,
  UNIQUE (livekit_room, identity)
) STRICT;
