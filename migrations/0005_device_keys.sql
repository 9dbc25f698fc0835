-- A published key is kept in two parts, so that signatures can be added to it: `content` is the
-- canonical JSON that they cover, and `signatures` holds those that anybody may see.
CREATE TABLE device_keys (
  device_key INTEGER PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
  content TEXT NOT NULL,
  signatures TEXT NOT NULL
) STRICT;

CREATE TABLE cross_signing_keys (
  user_id TEXT NOT NULL,
  usage TEXT NOT NULL CHECK (usage IN ('master', 'self_signing', 'user_signing')),
  public_key TEXT NOT NULL,
  content TEXT NOT NULL,
  signatures TEXT NOT NULL,
  PRIMARY KEY (user_id, usage)
) STRICT, WITHOUT ROWID;

-- A local user's signature on somebody else's master key. Only the signer may see it.
CREATE TABLE user_signatures (
  signer TEXT NOT NULL,
  user_id TEXT NOT NULL,
  master_key TEXT NOT NULL,
  signatures TEXT NOT NULL,
  PRIMARY KEY (signer, user_id)
) STRICT, WITHOUT ROWID;

CREATE TABLE dehydrated_devices (
  device_key INTEGER PRIMARY KEY REFERENCES devices ON DELETE CASCADE,
  user_key INTEGER NOT NULL UNIQUE,
  device_data TEXT NOT NULL
) STRICT;

-- Every change to a local user's devices and keys, and the latest to a remote user's.
CREATE TABLE device_list_changes (
  user_id TEXT NOT NULL,
  -- Counts this user's changes, from 1.
  stream_id INTEGER NOT NULL,
  position INTEGER NOT NULL,
  kind TEXT NOT NULL CHECK (kind IN ('device', 'cross-signing', 'user-signature', 'remote')),
  -- By kind: the device's ID, NULL, the user whose master key was signed, or NULL.
  subject TEXT,
  -- Set if the change deleted a local device, whose one-time keys and queue must follow it.
  deleted_device_key INTEGER,
  announced INTEGER NOT NULL DEFAULT 0,
  PRIMARY KEY (user_id, stream_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX device_list_changes_by_position ON device_list_changes (position);

CREATE INDEX device_list_changes_due ON device_list_changes (user_id, stream_id)
  WHERE announced = 0;

-- A copy of a remote user's device list. It is good only while their server sends us updates.
CREATE TABLE remote_device_lists (
  user_id TEXT PRIMARY KEY,
  -- The version, as their server numbers it, or NULL if it did not say.
  stream_id INTEGER,
  -- Our stream position before the list was asked for, and the time at which it came.
  position INTEGER NOT NULL,
  fetched_at INTEGER NOT NULL,
  -- A JSON object by device ID. Each value is JSON text, so that a patch replaces it whole.
  devices TEXT NOT NULL
) STRICT;
