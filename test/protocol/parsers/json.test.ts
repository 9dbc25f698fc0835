// Each reader of JSON from outside returns or refuses in its own way, whatever is in any one field.
import { test } from "vitest";
import { parseAllKeys } from "../../../src/api/client/e2ee/key-backup-uploads.ts";
import { parseInGroups, splitTransaction } from "../../../src/api/federation/transaction-body.ts";
import { parseJsonInput } from "../../../src/api/http/input.ts";
import { parseToDeviceMessages } from "../../../src/features/appservices/to-device-messages.ts";
import { parseCrossSigningKeys } from "../../../src/features/e2ee/cross-signing.ts";
import { parseKeyUpload } from "../../../src/features/e2ee/parse-key-upload.ts";
import * as remote from "../../../src/features/e2ee/remote-keys.ts";
import { parseListedAliases } from "../../../src/features/rooms/aliases.ts";
import { searchableText } from "../../../src/features/search/text.ts";
import { matchesFilter, pickFields, syncFilter } from "../../../src/protocol/filters.ts";
import { parsePolicy } from "../../../src/protocol/policy-server.ts";
import { parseLevel } from "../../../src/protocol/power-levels.ts";
import { pushCondition } from "../../../src/protocol/push/schemas.ts";
import { relationOf } from "../../../src/protocol/relations.ts";
import { parseChildren, parseSummary } from "../../../src/protocol/room-summary.ts";
import { findRoomRules } from "../../../src/protocol/room-versions.ts";
import { aclAllows } from "../../../src/protocol/server-acl.ts";
import { buildKeyDocument, verifyKeyDocument } from "../../../src/protocol/server-keys.ts";
import { parseDeviceKeys } from "../../../src/protocol/signed-keys.ts";
import { signingKeyFromSeed, signJson } from "../../../src/protocol/signing.ts";
import { holds, jsonLike, outcomeOf } from "./inputs.ts";

const USER = "@a:b.invalid" as never;
const ROOM = "!a:b.invalid" as never;
const KEY = signingKeyFromSeed("b.invalid", "ed25519:1", "A".repeat(43));
const BAD_REQUEST = ["M_BAD_JSON", "M_MISSING_PARAM", "M_INVALID_PARAM"];
const signatures = { [USER]: { "ed25519:A": "abc" } };
const message = { type: "m.room.message", sender: USER, content: { body: "a" } };
const child = { type: "m.space.child", state_key: ROOM, sender: USER, origin_server_ts: 1 };
const backedUp = {
  first_message_index: 0,
  forwarded_count: 0,
  is_verified: true,
  session_data: {},
};

const device = {
  user_id: USER,
  device_id: "A",
  algorithms: ["a"],
  keys: { a: "b" },
  signatures,
  more: 1,
};
const master = {
  user_id: USER,
  usage: ["master"],
  keys: { [`ed25519:${KEY.publicKey}`]: KEY.publicKey },
  signatures,
  more: 1,
};

const READERS: [name: string, read: (json) => unknown, example: object, refusals?: string[]][] = [
  [
    "filter",
    (json) => {
      const { shaped } = parseJsonInput(syncFilter, JSON.stringify(json));
      return [
        matchesFilter(shaped.room?.timeline, message),
        pickFields(message, shaped.event_fields ?? []),
      ];
    },
    {
      event_fields: ["content.body"],
      room: { timeline: { limit: 1, types: ["m.*"], senders: [USER] } },
    },
    BAD_REQUEST,
  ],
  [
    "push condition",
    (json) => parseJsonInput(pushCondition, JSON.stringify(json)),
    { kind: "event_match", key: "type", pattern: "a", is: "<2", value: 1 },
    BAD_REQUEST,
  ],
  [
    "device keys",
    (json) => parseDeviceKeys(json, { userId: USER, deviceId: "A" }),
    device,
    BAD_REQUEST,
  ],
  [
    "cross-signing key",
    (json) => parseCrossSigningKeys(json, USER),
    { master_key: master },
    BAD_REQUEST,
  ],
  [
    "one-time keys",
    parseKeyUpload,
    { one_time_keys: { "a:1": { key: "a", signatures, more: 1 } }, fallback_keys: { "a:2": "b" } },
    BAD_REQUEST,
  ],
  [
    "another server's keys for a user",
    (json) => [
      remote.parseRemoteDevice(json.device, { userId: USER, deviceId: "A" }, json.name),
      remote.parseRemoteSigningKey(json.master, USER, "master"),
      remote.parseRemoteOneTimeKey(json.claimed, "a"),
    ],
    { device, name: "A", master, claimed: { "a:1": { key: "a", signatures } } },
  ],
  [
    "listed aliases",
    parseListedAliases,
    { alias: "#a:b.invalid", alt_aliases: ["#b:b.invalid"] },
    BAD_REQUEST,
  ],
  ["key backup", parseAllKeys, { rooms: { [ROOM]: { sessions: { a: backedUp } } } }, BAD_REQUEST],
  ["to-device messages", parseToDeviceMessages, { [USER]: { A: { a: 1 } } }, BAD_REQUEST],
  [
    "server's keys",
    (json) =>
      [json, signJson({ ...json, signatures: {} }, KEY)].map((each) => verifyKeyDocument(each, 1)),
    buildKeyDocument(KEY, [{ ...KEY, keyId: "ed25519:0", validUntil: 1, retired: true }], 2),
  ],
  [
    "transaction",
    (json) => [...parseInGroups(splitTransaction(Buffer.from(JSON.stringify(json))).pdus)],
    { pdus: [{ a: 1 }, { a: { b: { c: 1 } } }] },
    BAD_REQUEST,
  ],
  [
    "room summary",
    (json) => parseSummary(ROOM, json),
    {
      name: "A",
      num_joined_members: 1,
      join_rule: "restricted",
      allowed_room_ids: [ROOM],
      avatar_url: "a",
    },
  ],
  [
    "space's children",
    (json) => parseChildren(json, { suggestedOnly: false }),
    [1, 2].map(() => ({ ...child, content: { via: ["b.invalid"], order: "a" } })),
  ],
  ["policy server", parsePolicy, { via: "b.invalid", public_keys: { ed25519: "a" } }],
  [
    "server ACL",
    (json) => aclAllows(json, "b.invalid"),
    { allow: ["*"], deny: ["a.*"], allow_ip_literals: false },
  ],
  [
    "power level",
    ({ level }) => ["1", "6", "12"].map((version) => parseLevel(level, findRoomRules(version)!)),
    { level: 1 },
  ],
  [
    "relation",
    (content) => relationOf({ content }),
    { "m.relates_to": { rel_type: "m.annotation", event_id: "$a", key: "a" } },
  ],
  [
    "topic",
    (content) => searchableText({ type: "m.room.topic", content }),
    { topic: "a", "m.topic": { "m.text": [{ mimetype: "text/plain", body: "a" }] } },
  ],
];

test.for(READERS)("%s", async ([, read, example, refusals]) => {
  read(example);
  await holds(jsonLike(example), (json) => outcomeOf(() => read(json), refusals));
});
