-- A run of one room's events that has moved to R2. docs/contributing/segments.md explains the design.
CREATE TABLE segments (
  -- Never reused. A segment that gains events takes a new one.
  segment_key INTEGER PRIMARY KEY,
  room_key INTEGER NOT NULL,
  -- The object's prefix in R2. Each rewrite takes a new one, so it is also the segment's version.
  folder TEXT NOT NULL,
  -- The history positions at its two ends. The ranges of a room's segments never overlap.
  first_position INTEGER NOT NULL,
  first_offset INTEGER NOT NULL,
  last_position INTEGER NOT NULL,
  last_offset INTEGER NOT NULL,
  -- The least and the greatest of its events' keys, and of their timestamps.
  first_key INTEGER NOT NULL,
  last_key INTEGER NOT NULL,
  earliest_at INTEGER NOT NULL,
  latest_at INTEGER NOT NULL,
  -- How many events it holds, how many are in the timeline, and how many search may index.
  events INTEGER NOT NULL,
  messages INTEGER NOT NULL,
  searchable INTEGER NOT NULL,
  -- How many are messages in the timeline that have not been redacted.
  unredacted INTEGER NOT NULL,
  -- The object's size, and its MD5 in hexadecimal, which R2 lists as its etag.
  bytes INTEGER NOT NULL,
  md5 TEXT NOT NULL,
  -- What upkeep last found wrong with the object.
  problem TEXT CHECK (problem IN ('missing', 'damaged')),
  -- Retention has dealt with its events up to this key.
  expired_to INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE INDEX segments_in_history ON segments (room_key, last_position, last_offset);

CREATE INDEX segments_by_earliest ON segments (room_key, earliest_at);

CREATE INDEX segments_by_latest ON segments (room_key, latest_at);

CREATE INDEX unreadable_segments ON segments (problem) WHERE problem IS NOT NULL;

CREATE INDEX segments_to_expire ON segments (max(first_key, expired_to + 1))
  WHERE expired_to < last_key;

-- Which segment may hold an event. A positive locator is a short hash of the event's ID, and a
-- negative one is its key, negated.
CREATE TABLE segment_locators (
  locator INTEGER NOT NULL,
  segment_key INTEGER NOT NULL,
  PRIMARY KEY (locator, segment_key)
) STRICT, WITHOUT ROWID;

-- Moved events that a write has brought back. Their segments hold stale copies until they are rewritten.
CREATE TABLE recalled_events (
  event_key INTEGER PRIMARY KEY,
  segment_key INTEGER NOT NULL,
  room_key INTEGER NOT NULL
) STRICT;

CREATE INDEX recalled_by_segment ON recalled_events (room_key, segment_key);

-- Objects that no segment uses any more. They stay for as long as a rollback could need them.
CREATE TABLE retired_segments (
  folder TEXT PRIMARY KEY,
  retired_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX retired_segments_by_age ON retired_segments (retired_at);

CREATE TABLE history_mover (
  only_row INTEGER PRIMARY KEY CHECK (only_row = 1),
  last_segment_key INTEGER NOT NULL DEFAULT 0,
  -- The event key after which the search for the oldest movable event continues.
  scanned_to INTEGER NOT NULL DEFAULT 0,
  -- The event key up to which the rows that stayed have been packed into full pages.
  packed_to INTEGER NOT NULL DEFAULT 0,
  -- The last search went through every event, and left the database above its target.
  exhausted INTEGER NOT NULL DEFAULT 0,
  -- No search starts until upkeep clears this.
  resting INTEGER NOT NULL DEFAULT 0
) STRICT;

INSERT INTO history_mover (only_row) VALUES (1);

-- A reported event keeps its row when it moves.
CREATE INDEX reports_by_event ON reports (event_key) WHERE event_key IS NOT NULL;
