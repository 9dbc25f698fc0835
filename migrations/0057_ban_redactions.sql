-- The kicks and bans whose target's messages are still being redacted (MSC4293).
CREATE TABLE ban_redactions (
  room_key INTEGER NOT NULL,
  user_id TEXT NOT NULL,
  event_id TEXT NOT NULL,
  -- The messages are those between two stream positions, of which the second is the kick's or ban's.
  after INTEGER NOT NULL,
  position INTEGER NOT NULL,
  PRIMARY KEY (room_key, user_id)
) STRICT, WITHOUT ROWID;
