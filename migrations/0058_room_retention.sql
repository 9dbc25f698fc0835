-- How far a room's own retention has gone: by key among the events outside its timeline, and by
-- history position in the timeline. Backfill moves the position back.
ALTER TABLE rooms ADD COLUMN expiry_key INTEGER NOT NULL DEFAULT 0;

ALTER TABLE rooms ADD COLUMN expiry_position INTEGER NOT NULL DEFAULT 0;

ALTER TABLE rooms ADD COLUMN expiry_offset INTEGER NOT NULL DEFAULT 0;

CREATE INDEX segments_to_expire_by_room ON segments (room_key, max(first_key, expired_to + 1))
  WHERE expired_to < last_key;
