-- A JSON list of the aliases of the rooms that an invitation's users are put into.
ALTER TABLE registration_tokens ADD COLUMN rooms TEXT NOT NULL DEFAULT '[]';

-- The rooms that new members are still to be put into. A row goes once its user has joined.
CREATE TABLE auto_joins (
  user_key INTEGER NOT NULL REFERENCES users,
  alias TEXT NOT NULL,
  due_since INTEGER NOT NULL,
  -- Why the last attempt failed.
  problem TEXT,
  -- 1 if only an admin starts another attempt.
  given_up INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (user_key, alias)
) STRICT, WITHOUT ROWID;

CREATE INDEX auto_joins_by_alias ON auto_joins (alias, given_up);
