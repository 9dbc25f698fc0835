// Account data, with the tags that Synapse keeps apart from it.
import { LIMITS } from "../../../src/platform/limits/requests.ts";
import { isJsonObject, type JsonObject, parseJsonObject } from "../../../src/protocol/json.ts";
import { ACCOUNT_DATA_BYTES_PER_USER } from "../../../src/store/users/account-data.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { fitsInRow } from "../frame/draft.ts";
import { readObject, readOrLeaveOut, tally, tallyCount } from "./counting.ts";
import { findOwner } from "./owners.ts";

const [ENTRIES, TAGS] = ["entries of account data", "tags"];

const TOO_LARGE = "they are over the 2 MB that D1 holds in a row. Have their owners shorten them";

interface Entry {
  userKey: number;
  roomId: string;
  type: string;
}

/** Stores an entry, unless it is too large for a row. It may be larger than a client could write. */
export function saveEntry({ draft }: Import, entry: Entry, content: JsonObject): boolean {
  const text = JSON.stringify(content);
  if (!fitsInRow(text)) return false;
  const row = { user_key: entry.userKey, room_id: entry.roomId, type: entry.type, content: text };
  draft.insert("account_data", { ...row, position: draft.nextPosition() }, "REPLACE");
  return true;
}

const ALL_ENTRIES = `(SELECT user_id, '' AS room_id, account_data_type AS type, content FROM account_data
  UNION ALL SELECT user_id, room_id, account_data_type, content FROM room_account_data) AS entries`;

async function addEntries(run: Import): Promise<void> {
  const rows = run.source.rows<Record<"user_id" | "room_id" | "type" | "content", string>>(
    `SELECT * FROM ${ALL_ENTRIES}`,
  );
  for await (const { user_id, room_id: roomId, type, content: text } of rows) {
    const userKey = findOwner(run, ENTRIES, user_id);
    if (!userKey) continue;
    const example = `${type} of ${user_id}`;
    if (type === "m.push_rules" && roomId === "") {
      run.report.leaveOut(ENTRIES, "a user's real push rules take their place", example);
      continue;
    }
    const content = readOrLeaveOut(run, { subject: ENTRIES, example }, () => readObject(text));
    if (!content) continue;
    if (saveEntry(run, { userKey, roomId, type }, content)) tally(run, ENTRIES);
    else run.report.leaveOut(ENTRIES, TOO_LARGE, example);
  }
}

function readTags({ draft }: Import, { userKey, roomId, type }: Entry): JsonObject {
  const sql = "SELECT content FROM account_data WHERE user_key = ? AND room_id = ? AND type = ?";
  const stored = draft.get<{ content: string }>(sql, userKey, roomId, type);
  const { tags } = parseJsonObject(stored?.content ?? "{}");
  return isJsonObject(tags) ? tags : {};
}

async function addTags(run: Import): Promise<void> {
  const rows =
    run.source.rows<Record<"user_id" | "room_id" | "tag" | "content", string>>(
      "SELECT * FROM room_tags",
    );
  for await (const { user_id: example, room_id: roomId, tag, content } of rows) {
    const userKey = findOwner(run, TAGS, example);
    if (!userKey) continue;
    const details = readOrLeaveOut(run, { subject: TAGS, example }, () => readObject(content));
    if (!details) continue;
    const entry = { userKey, roomId, type: "m.tag" };
    if (saveEntry(run, entry, { tags: { ...readTags(run, entry), [tag]: details } }))
      tally(run, TAGS);
    else run.report.leaveOut(TAGS, TOO_LARGE, example);
  }
}

function noteFullQuotas({ draft, report }: Import): void {
  const users = draft.iterate<{ user_id: string }>(
    `SELECT user_id FROM account_data JOIN users USING (user_key)
     GROUP BY user_key HAVING count(*) > ? OR sum(octet_length(content)) > ?`,
    LIMITS.accountDataEntriesPerUser,
    ACCOUNT_DATA_BYTES_PER_USER,
  );
  for (const { user_id } of users)
    report.note(`The account data of ${user_id} moves, but is over the quota and cannot grow.`);
}

export const accountData: Converter = {
  name: "Account data",
  async convert(run) {
    await addEntries(run);
    await addTags(run);
    noteFullQuotas(run);
  },
  counts: [tallyCount(ENTRIES, ALL_ENTRIES), tallyCount(TAGS, "room_tags")],
};
