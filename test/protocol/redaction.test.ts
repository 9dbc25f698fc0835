import { describe, expect, test } from "vitest";
import { redact, redactionTarget } from "../../src/protocol/redaction.ts";
import { findRoomRules } from "../../src/protocol/room-versions.ts";
import { versions } from "./room.ts";

/** Each key with the first and last versions that keep it. */
const KEPT_CONTENT = {
  "m.room.message": {},
  "m.room.member": { membership: [1, 12], join_authorised_via_users_server: [9, 12] },
  "m.room.join_rules": { join_rule: [1, 12], allow: [8, 12] },
  "m.room.power_levels": {
    ban: [1, 12],
    events: [1, 12],
    events_default: [1, 12],
    invite: [11, 12],
    kick: [1, 12],
    redact: [1, 12],
    state_default: [1, 12],
    users: [1, 12],
    users_default: [1, 12],
  },
  "m.room.history_visibility": { history_visibility: [1, 12] },
  "m.room.aliases": { aliases: [1, 5] },
  "m.room.redaction": { redacts: [11, 12] },
};

const filled = (keys) => Object.fromEntries(keys.map((key) => [key, `value of ${key}`]));

describe.each(versions())("redaction in room version %s", (version) => {
  const rules = findRoomRules(version);
  const modern = Number(version) >= 11;
  const redactContent = (type, content) => redact({ type, content }, rules).content;
  const everything = filled([
    "body",
    "creator",
    "notifications",
    ...Object.values(KEPT_CONTENT).flatMap(Object.keys),
  ]);

  test("top-level keys", () => {
    const kept = [
      "event_id",
      "type",
      "room_id",
      "sender",
      "state_key",
      "hashes",
      "signatures",
      "depth",
      "prev_events",
      "auth_events",
      "origin_server_ts",
    ];
    const legacy = ["origin", "membership", "prev_state"];
    const pdu = Object.freeze({
      ...filled([...kept, ...legacy, "redacts", "unsigned", "other"]),
      content: Object.freeze({ body: "a" }),
    });
    expect(redact(pdu, rules)).toStrictEqual({
      ...filled(modern ? kept : [...kept, ...legacy]),
      content: {},
    });
  });

  test.each(Object.entries(KEPT_CONTENT))("%s", (type, ranges) => {
    const kept = Object.keys(ranges).filter((key) => versions(...ranges[key]).includes(version));
    expect(redactContent(type, everything)).toStrictEqual(filled(kept));
    expect(redactContent(type, {})).toStrictEqual({});
  });

  test("m.room.create", () => {
    expect(redactContent("m.room.create", everything)).toEqual(
      modern ? everything : filled(["creator"]),
    );
  });

  test("a third-party invite", () => {
    const redactInvite = (invite) =>
      redactContent("m.room.member", { third_party_invite: invite }).third_party_invite;
    expect(redactInvite({ display_name: "a", signed: { token: "t" } })).toEqual(
      modern ? { signed: { token: "t" } } : undefined,
    );
    expect(redactInvite({ display_name: "a" })).toEqual(modern ? {} : undefined);
    expect(redactInvite("a")).toBeUndefined();
  });

  test("the target", () => {
    const pdu = { type: "m.room.redaction", redacts: "$outer", content: { redacts: "$inner" } };
    expect(redactionTarget(pdu, rules)).toBe(modern ? "$inner" : "$outer");
    expect(redactionTarget({ ...pdu, type: "m.room.message" }, rules)).toBeUndefined();
    expect(
      redactionTarget({ ...pdu, redacts: 1, content: { redacts: "a" } }, rules),
    ).toBeUndefined();
  });
});
