-- What users have reported and no admin has yet closed: an event, a room or a user.
CREATE TABLE reports (
  report_key INTEGER PRIMARY KEY AUTOINCREMENT,
  reporter TEXT NOT NULL,
  -- NULL in a report of a user.
  room_key INTEGER,
  event_key INTEGER,
  -- The user who is reported, or who sent the event.
  user_id TEXT,
  reason TEXT NOT NULL,
  reported_at INTEGER NOT NULL
) STRICT;

CREATE INDEX reports_by_reporter ON reports (reporter);
