-- One row for each distinct run of bytes, however many mxc URIs lead to it.
CREATE TABLE media_content (
  sha256 TEXT PRIMARY KEY,
  -- The prefix in R2 of the bytes and their thumbnails. Never used twice.
  folder TEXT NOT NULL,
  size INTEGER NOT NULL,
  -- What the first bytes show it to be, if that is an image that can have thumbnails.
  image_type TEXT
) STRICT, WITHOUT ROWID;

CREATE TABLE media (
  origin TEXT NOT NULL,
  media_id TEXT NOT NULL,
  -- Null for a copy of another server's media.
  user_key INTEGER REFERENCES users,
  created_at INTEGER NOT NULL,
  -- When it was last downloaded, to within an hour. Null if that was in its first hour, or never.
  used_at INTEGER,
  -- An admin has put it out of the reach of quarantine, and of deletion by age.
  protected INTEGER NOT NULL DEFAULT 0,
  -- Null, like the columns below, while the ID waits for its upload.
  sha256 TEXT REFERENCES media_content,
  content_type TEXT,
  file_name TEXT,
  PRIMARY KEY (origin, media_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX media_by_content ON media (sha256, user_key);

CREATE INDEX media_by_user ON media (user_key, coalesce(used_at, created_at));

-- Media that is served to nobody. A row outlasts its file, and may come before it.
CREATE TABLE quarantined_media (
  origin TEXT NOT NULL,
  media_id TEXT NOT NULL,
  -- If it is known, the same bytes are withheld under any other ID.
  sha256 TEXT,
  quarantined_by TEXT NOT NULL,
  PRIMARY KEY (origin, media_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX quarantined_media_by_content ON quarantined_media (sha256);

-- The total size of a user's uploads.
CREATE TABLE media_usage (
  user_key INTEGER PRIMARY KEY REFERENCES users,
  bytes INTEGER NOT NULL
) STRICT;

-- Folders in R2 that no content owns: uploads in progress, failed uploads and deleted content.
CREATE TABLE loose_media_folders (
  folder TEXT PRIMARY KEY,
  loose_since INTEGER NOT NULL,
  -- Once set, the folder can never become content, so it is safe to empty.
  abandoned INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;
