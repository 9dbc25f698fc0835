-- Confirmed addresses, with which a user can sign in and reset their password.
CREATE TABLE email_addresses (
  address TEXT PRIMARY KEY,
  user_key INTEGER NOT NULL REFERENCES users,
  validated_at INTEGER NOT NULL,
  added_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX email_addresses_by_user ON email_addresses (user_key);

-- One row for each link that has been emailed. Those that a client asked for again share a sid.
CREATE TABLE email_links (
  token_hash TEXT PRIMARY KEY,
  -- A digest of the purpose, the address and the client's secret.
  sid TEXT NOT NULL,
  send_attempt INTEGER NOT NULL,
  purpose TEXT NOT NULL,
  address TEXT NOT NULL,
  -- The account that it is for, where that is known.
  user_key INTEGER REFERENCES users,
  next_link TEXT,
  validated_at INTEGER,
  expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX email_links_by_session ON email_links (sid);

CREATE INDEX email_links_by_user ON email_links (user_key) WHERE user_key IS NOT NULL;

CREATE INDEX email_links_by_expiry ON email_links (expires_at);

-- What users have published on identity servers, so that it can be withdrawn.
CREATE TABLE identity_bindings (
  user_key INTEGER NOT NULL REFERENCES users,
  medium TEXT NOT NULL,
  address TEXT NOT NULL,
  id_server TEXT NOT NULL,
  PRIMARY KEY (user_key, medium, address, id_server)
) STRICT, WITHOUT ROWID;
