ALTER TABLE users ADD COLUMN shadow_banned INTEGER NOT NULL DEFAULT 0;

-- A label that admin tools show, such as 'bot'. It changes nothing else.
ALTER TABLE users ADD COLUMN user_type TEXT;

-- Until this time, an admin lets the user replace their cross-signing keys unchallenged.
ALTER TABLE users ADD COLUMN reset_allowed_until INTEGER;

-- These are NULL for work that began before they were recorded.
ALTER TABLE history_purges ADD COLUMN started_at INTEGER;

ALTER TABLE user_redactions ADD COLUMN started_at INTEGER;
