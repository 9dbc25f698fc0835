-- How many people were online, added up over the times that upkeep looked.
ALTER TABLE activity ADD COLUMN online INTEGER NOT NULL DEFAULT 0;
ALTER TABLE activity ADD COLUMN looks INTEGER NOT NULL DEFAULT 0;

-- Only a job that has been listed for a while can be stuck.
ALTER TABLE jobs ADD COLUMN listed_at INTEGER NOT NULL DEFAULT 0;

-- The problems that upkeep has found, so that admins are told of each only once.
CREATE TABLE problems (
  name TEXT PRIMARY KEY,
  began_at INTEGER NOT NULL,
  -- Null while the problem lasts.
  ended_at INTEGER,
  told INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;
