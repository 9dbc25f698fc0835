-- When a user's profile last changed, for syncs to find. A user who never changed theirs has no row.
CREATE TABLE profile_changes (
  user_key INTEGER PRIMARY KEY REFERENCES users,
  position INTEGER NOT NULL,
  -- A JSON object with the position of each field's last change or removal, for the latest fields.
  fields TEXT NOT NULL
) STRICT;

CREATE INDEX profile_changes_by_position ON profile_changes (position);
