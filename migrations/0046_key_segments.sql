-- A run of one backup's room keys that has moved to R2. docs/contributing/key-backup.md explains the design.
CREATE TABLE key_segments (
  -- From the same counter as the keys of `segments`. Each rewrite takes a new one.
  segment_key INTEGER PRIMARY KEY,
  backup_key INTEGER NOT NULL REFERENCES key_backups,
  -- The IDs at its two ends. The ranges of a backup's segments never overlap.
  first_room TEXT NOT NULL,
  first_session TEXT NOT NULL,
  last_room TEXT NOT NULL,
  last_session TEXT NOT NULL,
  -- The number and the size of its keys, apart from those that a row of backup_sessions has replaced.
  live_count INTEGER NOT NULL DEFAULT 0,
  live_bytes INTEGER NOT NULL DEFAULT 0,
  -- As in `segments`.
  folder TEXT NOT NULL,
  bytes INTEGER NOT NULL,
  md5 TEXT NOT NULL,
  problem TEXT CHECK (problem IN ('missing', 'damaged'))
) STRICT;

CREATE INDEX key_segments_in_order ON key_segments (backup_key, last_room, last_session);

CREATE INDEX unreadable_key_segments ON key_segments (problem) WHERE problem IS NOT NULL;

-- The sum of its segments' live counts. `count` and `bytes` include those keys.
ALTER TABLE key_backups ADD COLUMN moved INTEGER NOT NULL DEFAULT 0;
