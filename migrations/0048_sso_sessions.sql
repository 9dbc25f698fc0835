-- The session at an SSO provider on which a browser or a device was signed in, so that the provider's
-- logout can end it. Each row names a browser session or a device.
CREATE TABLE sso_sessions (
  row_key INTEGER PRIMARY KEY,
  issuer TEXT NOT NULL,
  sid TEXT NOT NULL,
  session_hash TEXT UNIQUE REFERENCES browser_sessions ON DELETE CASCADE,
  device_key INTEGER UNIQUE REFERENCES devices ON DELETE CASCADE
) STRICT;

CREATE INDEX sso_sessions_by_sid ON sso_sessions (issuer, sid);
