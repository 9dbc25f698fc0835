-- What each local user last said about following a thread (MSC4306).
CREATE TABLE thread_subscriptions (
  room_key INTEGER NOT NULL,
  -- The event ID of the thread's root.
  thread_id TEXT NOT NULL,
  user_key INTEGER NOT NULL,
  state TEXT NOT NULL CHECK (state IN ('manual', 'automatic', 'unsubscribed')),
  -- The stream position of the change.
  position INTEGER NOT NULL,
  PRIMARY KEY (room_key, thread_id, user_key)
) STRICT, WITHOUT ROWID;

CREATE INDEX thread_subscriptions_by_user ON thread_subscriptions (user_key, position);
