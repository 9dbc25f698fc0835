// What goes to each user's Durable Objects: one-time keys, fallback keys and to-device messages.
import { parseKeyUpload } from "../../../src/features/e2ee/parse-key-upload.ts";
import { KEY_LIMITS } from "../../../src/platform/limits/e2ee.ts";
import { parseJson } from "../../../src/protocol/json.ts";
import {
  TO_DEVICE_BYTES_PER_DEVICE,
  TO_DEVICE_MESSAGES_PER_DEVICE,
} from "../../../src/store/e2ee/to-device-queues.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { fitsInRow } from "../frame/draft.ts";
import { addObjectPages, type ObjectItem } from "../frame/object-pages.ts";
import { readObject, readOrLeaveOut, tally, tallyCount } from "./counting.ts";
import { findDevice } from "./owners.ts";

/** The fields of a user's page in src/features/operations/backup/objects.ts. */
type Field = "fallbackKeys" | "oneTimeKeys" | "messages";

const SUBJECTS = {
  fallbackKeys: "fallback keys",
  oneTimeKeys: "one-time keys",
  messages: "to-device messages",
} satisfies Record<Field, string>;

interface DeviceRow {
  user_id: string;
  device_id: string;
  /** 1 for the device's newest. */
  age: number;
}

/** Keeps an item until all that one user has can be read together. */
function setAside(run: Import, userId: string, field: Field, item: object): void {
  run.draft.insert("user_items", { user_id: userId, field, json: JSON.stringify(item) });
  tally(run, SUBJECTS[field]);
}

const KEY_TABLES = {
  fallbackKeys: {
    table: "e2e_fallback_keys_json",
    order: "algorithm",
    most: KEY_LIMITS.fallbackKeysPerDevice,
  },
  oneTimeKeys: {
    table: "e2e_one_time_keys_json",
    order: "ts_added_ms DESC, key_id DESC",
    most: KEY_LIMITS.oneTimeKeysPerDevice,
  },
};

async function gatherKeys(run: Import, field: keyof typeof KEY_TABLES): Promise<void> {
  const [subject, { table, order, most }] = [SUBJECTS[field], KEY_TABLES[field]];
  const rows = run.source.rows<DeviceRow & Record<"algorithm" | "key_id" | "key_json", string>>(
    `SELECT *, row_number() OVER (PARTITION BY user_id, device_id ORDER BY ${order}) AS age
     FROM ${table} ORDER BY user_id, device_id, age DESC`,
  );
  for await (const row of rows) {
    const deviceKey = findDevice(run, subject, row);
    if (!deviceKey) continue;
    if (row.age > most) {
      run.report.leaveOut(subject, `each device keeps its newest ${most}`, row.user_id);
      continue;
    }
    const name = `${row.algorithm}:${row.key_id}`;
    const upload = readOrLeaveOut(run, { subject, example: row.user_id }, () =>
      parseKeyUpload({ one_time_keys: { [name]: parseJson(row.key_json) } }),
    );
    if (upload) setAside(run, row.user_id, field, { deviceKey, ...upload.oneTime[0] });
  }
}

function senderOf(event: string): string {
  const { sender } = readObject(event);
  // The event is set aside as a JSON string, whose escapes make it longer.
  if (typeof sender === "string" && fitsInRow(JSON.stringify([sender, event]))) return sender;
  throw new TypeError("Not a to-device message");
}

async function gatherMessages(run: Import): Promise<void> {
  const subject = SUBJECTS.messages;
  const rows = run.source.rows<DeviceRow & { message_json: string; bytes: number }>(
    `SELECT user_id, device_id, message_json, row_number() OVER newest AS age,
       sum(length(message_json)) OVER newest AS bytes
     FROM device_inbox WINDOW newest AS (PARTITION BY user_id, device_id ORDER BY stream_id DESC)
     ORDER BY user_id, device_id, age DESC`,
  );
  let last = { deviceKey: 0, position: 0 };
  for await (const { message_json: event, ...row } of rows) {
    const deviceKey = findDevice(run, subject, row);
    if (!deviceKey) continue;
    if (row.age > TO_DEVICE_MESSAGES_PER_DEVICE || row.bytes > TO_DEVICE_BYTES_PER_DEVICE) {
      run.report.leaveOut(subject, "their devices' queues are full of newer ones", row.user_id);
      continue;
    }
    const sender = readOrLeaveOut(run, { subject, example: row.user_id }, () => senderOf(event));
    if (sender === undefined) continue;
    last = { deviceKey, position: deviceKey === last.deviceKey ? last.position + 1 : 1 };
    setAside(run, row.user_id, "messages", { ...last, sender, event });
  }
}

/** A user's first page empties their objects. It has all their fallback keys, which are read first. */
async function writePages({ draft }: Import): Promise<void> {
  const items = draft.iterate<ObjectItem & { field: Field }>(
    "SELECT user_id AS name, field, json, rowid FROM user_items ORDER BY user_id, rowid",
  );
  await addObjectPages(draft, items, {
    kind: "user",
    emptyPage: (_, { isFirst }): Partial<Record<Field, unknown[]>> =>
      isFirst ? { messages: [], fallbackKeys: [] } : { messages: [] },
    add: (data, { field, json }) => (data[field] ??= []).push(JSON.parse(json)),
    isInseparable: ({ field }) => field === "fallbackKeys",
  });
}

export const userObjects: Converter = {
  name: "One-time keys and to-device messages",
  async convert(run) {
    run.draft.run("CREATE TABLE work.user_items (user_id, field, json)");
    await gatherKeys(run, "fallbackKeys");
    await gatherKeys(run, "oneTimeKeys");
    await gatherMessages(run);
    await writePages(run);
    run.draft.run("DELETE FROM user_items");
  },
  counts: [
    tallyCount(SUBJECTS.fallbackKeys, KEY_TABLES.fallbackKeys.table),
    tallyCount(SUBJECTS.oneTimeKeys, KEY_TABLES.oneTimeKeys.table),
    tallyCount(SUBJECTS.messages, "device_inbox"),
  ],
};
