import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { expect, test } from "vitest";

/** The start of each file's SHA-256. To change the schema, add a migration, and list it on release. */
const RELEASED = {
  "0001_server.sql": "c0ca31a7d2ef4ac2",
  "0002_accounts.sql": "ecb7ac379ca72d4b",
  "0003_user_data.sql": "082f96706a8bb2a9",
  "0004_rooms.sql": "a036bbc1c3689183",
  "0005_device_keys.sql": "cf3d40fcfebd6948",
  "0006_key_backups.sql": "d73629917f278c5d",
  "0007_presence.sql": "58f834eff43de6dd",
  "0008_receipts.sql": "d69eb71687042e88",
  "0009_relations.sql": "3dde064bb10d8331",
  "0010_media.sql": "e77a37f407ed6e21",
  "0011_server_keys.sql": "ae06677ebd2aa018",
  "0012_lapsed_servers.sql": "835db6d7e65053ce",
  "0013_oauth.sql": "ad0e44d100f60716",
  "0014_pushers.sql": "49206f8de29b1408",
  "0015_admin.sql": "9469214065746e61",
  "0016_reports.sql": "606ca423bf0d6da7",
  "0017_moderation.sql": "69a3fab3d48fb069",
  "0018_bridges.sql": "5391dc707421c368",
  "0019_delayed_events.sql": "cf26da0f2d654c10",
  "0020_sign_on.sql": "691c28b05bd6a516",
  "0021_directories.sql": "8796b72156fb4466",
  "0022_addresses.sql": "1128da09ecd27fd1",
  "0023_previews.sql": "7982b8765b44f662",
};

test.each(Object.entries(RELEASED))("%s is as it was released", async (name, digest) => {
  const text = await readFile(new URL(`../../../migrations/${name}`, import.meta.url), "utf8");
  const hash = createHash("sha256").update(text.replaceAll("\r\n", "\n"));
  expect(hash.digest("hex").slice(0, digest.length)).toBe(digest);
});
