-- An address that is told of its owner's missed mentions and invites. It belongs to no device.
CREATE TABLE email_pushers (
  address TEXT PRIMARY KEY REFERENCES email_addresses ON DELETE CASCADE,
  app_display_name TEXT NOT NULL,
  device_display_name TEXT NOT NULL,
  profile_tag TEXT,
  lang TEXT NOT NULL,
  data TEXT NOT NULL,
  enabled INTEGER NOT NULL,
  -- The secret in the link that deletes the pusher. Every email repeats it, so it is not hashed.
  unsubscribe_token TEXT NOT NULL UNIQUE,
  -- Where its owner reached this server, for that link if there is no PUBLIC_URL.
  origin TEXT,
  -- The stream position up to which it has been told, or had nothing to be told.
  position INTEGER NOT NULL,
  -- When an email to it was last tried.
  emailed_at INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;
