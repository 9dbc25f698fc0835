-- What admins have done, through the console or the admin API.
CREATE TABLE admin_log (
  entry_key INTEGER PRIMARY KEY,
  admin TEXT NOT NULL,
  action TEXT NOT NULL,
  target TEXT,
  detail TEXT,
  logged_at INTEGER NOT NULL
) STRICT;

-- One row for each UTC day, kept up by the cron, so that the console never scans the events.
CREATE TABLE activity (
  -- Days since 1970.
  day INTEGER PRIMARY KEY,
  messages INTEGER NOT NULL,
  -- The last event key that has been counted, and the size of the database at that time.
  counted_to INTEGER NOT NULL,
  database_bytes INTEGER NOT NULL
) STRICT;

-- The one room in which the server writes to a user.
CREATE TABLE notice_rooms (
  user_key INTEGER PRIMARY KEY REFERENCES users,
  room_key INTEGER NOT NULL
) STRICT;

-- Notices to everybody that are still going out.
CREATE TABLE broadcasts (
  -- Never reused, since it is also the notice's transaction ID.
  broadcast_key INTEGER PRIMARY KEY AUTOINCREMENT,
  body TEXT NOT NULL,
  -- The last user key that has the notice.
  sent_to INTEGER NOT NULL DEFAULT 0
) STRICT;

-- Requests to redact all that a user has sent, and how each turned out.
CREATE TABLE user_redactions (
  redaction_key INTEGER PRIMARY KEY AUTOINCREMENT,
  redaction_id TEXT NOT NULL UNIQUE,
  -- A JSON object: whose events, in which rooms, and who redacts them.
  request TEXT NOT NULL,
  -- A JSON object from the IDs of events that could not be redacted to the reasons.
  failures TEXT NOT NULL DEFAULT '{}',
  finished INTEGER NOT NULL DEFAULT 0
) STRICT;
