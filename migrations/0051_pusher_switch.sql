-- 0 while the pusher is switched off (MSC3881). Switching it on moves `since` to that moment.
ALTER TABLE pushers ADD COLUMN enabled INTEGER NOT NULL DEFAULT 1;
