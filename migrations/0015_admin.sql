-- What admins have done, through the console or the admin API.
CREATE TABLE admin_log (
  entry_key INTEGER PRIMARY KEY,
  admin TEXT NOT NULL,
  action TEXT NOT NULL,
  target TEXT,
  detail TEXT,
  logged_at INTEGER NOT NULL
) STRICT;
