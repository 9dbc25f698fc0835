import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { authorise, describeRejection } from "../../../src/protocol/authorisation/index.ts";
import {
  ALICE,
  BOB,
  CAROL,
  joinedRoom,
  member,
  message,
  outcome,
  Room,
  state,
  versions,
  ZARA,
} from "../room.ts";

describe.each(versions())("room version %s", (version) => {
  const number = Number(version);

  describe("a create event", () => {
    const judge = (content, fields) => {
      const room = new Room(version, content, fields);
      return outcome(authorise(room.create, () => undefined, room.rules));
    };

    test("has no previous events", () => {
      expect(judge()).toBe("allowed");
      expect(judge({}, { prev_events: ["$a"] })).toBe("create-has-prev-events");
    });

    test("has a room ID on its sender's server, or none from version 12", () => {
      expect(judge({}, { room_id: "!a:a.test" })).toBe(
        number < 12 ? "allowed" : "create-has-room-id",
      );
      expect(judge({}, { room_id: "!a:z.test" })).toBe(
        number < 12 ? "create-on-other-server" : "create-has-room-id",
      );
    });

    test("names a known version, if any", () => {
      expect(judge({ room_version: undefined })).toBe("allowed");
      for (const unknown of ["99", number, null])
        expect(judge({ room_version: unknown })).toBe("create-unknown-version");
    });

    test("names its creator up to version 10", () => {
      expect(judge({ creator: undefined })).toBe(
        number <= 10 ? "create-without-creator" : "allowed",
      );
    });

    test("lists valid additional creators from version 12", () => {
      expect(judge({ additional_creators: [BOB, ZARA] })).toBe("allowed");
      for (const invalid of [BOB, null, [1], [BOB, "@bob"]]) {
        expect(judge({ additional_creators: invalid })).toBe(
          number < 12 ? "allowed" : "create-invalid-additional-creators",
        );
      }
    });
  });

  test("an event needs its own room's create event", () => {
    const room = joinedRoom(version);
    expect(outcome(authorise(room.build(message(ALICE)), () => undefined, room.rules))).toBe(
      "create-event-missing",
    );
    expect(room.judge({ ...message(ALICE), room_id: "!other:a.test" })).toBe(
      "create-event-from-other-room",
    );
  });

  test("m.federate: false shuts out other servers", () => {
    const publicRoom = (federate) =>
      joinedRoom(version, { "m.federate": federate }).withJoinRule("public");
    expect(publicRoom(false).judge(member(ZARA, "join"))).toBe("room-not-federated");
    expect(publicRoom(false).judge(member(CAROL, "join"))).toBe("allowed");
    expect(publicRoom(true).judge(member(ZARA, "join"))).toBe("allowed");
  });

  test("m.room.aliases belongs to a server up to version 5", () => {
    const room = joinedRoom(version);
    const outcomes = [
      state(ZARA, "m.room.aliases", {}, "z.test"),
      state(ALICE, "m.room.aliases", {}, "z.test"),
      { type: "m.room.aliases", sender: ALICE, content: {} },
    ].map((draft) => room.judge(draft));
    expect(outcomes).toEqual(
      number <= 5
        ? ["allowed", "aliases-of-other-server", "aliases-without-state-key"]
        : ["sender-not-joined", "allowed", "allowed"],
    );
  });

  test("only joined members send", () => {
    const room = joinedRoom(version);
    expect(room.judge(message(BOB))).toBe("allowed");
    expect(room.judge(message(CAROL))).toBe("sender-not-joined");
    for (const membership of ["invite", "knock", "leave", "ban"]) {
      expect(room.with(member(BOB, membership)).judge(message(BOB))).toBe("sender-not-joined");
    }
  });

  test("m.room.third_party_invite needs the invite level and no other", () => {
    const draft = state(BOB, "m.room.third_party_invite", {}, "@token");
    expect(joinedRoom(version).withLevels({ invite: 0 }).judge(draft)).toBe("allowed");
    expect(joinedRoom(version).withLevels({ invite: 1, state_default: 0 }).judge(draft)).toBe(
      "below-invite-level",
    );
  });

  test("an event needs its type's level", () => {
    const room = joinedRoom(version).withLevels({
      users: { [BOB]: 10 },
      events_default: 11,
      state_default: 10,
      events: { low: 10, high: 11 },
    });
    expect(room.judge(message(BOB))).toBe("below-event-level");
    expect(room.judge({ ...message(BOB), type: "low" })).toBe("allowed");
    expect(room.judge(state(BOB, "m.room.topic", {}))).toBe("allowed");
    expect(room.judge(state(BOB, "high", {}))).toBe("below-event-level");
  });

  test("up to version 2, redacting another server's event needs the redact level", () => {
    const judge = (sender, redacts) =>
      joinedRoom(version).judge({ ...message(sender), type: "m.room.redaction", redacts });
    expect(judge(ALICE, "$event:z.test")).toBe("allowed");
    expect(judge(BOB, "$event:a.test")).toBe("allowed");
    for (const target of ["$event:z.test", "$a.test", undefined]) {
      expect(judge(BOB, target)).toBe(number <= 2 ? "below-redact-level" : "allowed");
    }
  });

  test("a state key that starts with @ belongs to that user", () => {
    const room = joinedRoom(version);
    expect(room.judge(state(ALICE, "x", {}, ALICE))).toBe("allowed");
    expect(room.judge(state(ALICE, "x", {}, BOB))).toBe("state-key-of-other-user");
    expect(room.judge(state(ALICE, "x", {}, `${ALICE}_device`))).toBe("state-key-of-other-user");
  });

  test("malformed content, in the event or in the state, gets a verdict", async () => {
    const junk = fc.oneof(
      fc.jsonValue({ maxDepth: 1 }),
      fc.constantFrom(ALICE, CAROL, "__proto__", JSON.rawJSON("1e999")),
    );
    const or = (...likely) => fc.oneof(junk, ...likely);
    const some = (fields) => fc.record(fields, { requiredKeys: [] });
    const table = or(fc.dictionary(fc.constantFrom(ALICE, BOB, "__proto__", "constructor"), junk));
    const signed = or(
      fc.record({
        mxid: fc.constant(CAROL),
        token: fc.constant(""),
        signatures: or(fc.record({ a: or(fc.record({ "ed25519:1": junk })) })),
      }),
    );
    const content = some({
      membership: or(
        fc.constantFrom("join", "invite"),
        fc.constantFrom("invite", "leave", "ban", "knock"),
      ),
      join_rule: or(fc.constant("restricted")),
      third_party_invite: or(fc.record({ signed })),
      public_keys: or(fc.array(or(fc.record({ public_key: junk })), { maxLength: 2 })),
      ...Object.fromEntries(["users", "events", "notifications"].map((key) => [key, table])),
      ...Object.fromEntries(
        [
          "creator",
          "additional_creators",
          "room_version",
          "ban",
          "public_key",
          "join_authorised_via_users_server",
        ].map((key) => [key, junk]),
      ),
    });
    const type = fc.constantFrom("m.room.member", "m.room.power_levels", "m.room.create");
    const room = joinedRoom(version)
      .withLevels({ state_default: 0 })
      .withJoinRule("public")
      .with(state(ALICE, "m.room.third_party_invite", {}));
    const template = room.build(member(ALICE, "invite", CAROL));

    const property = fc.property(
      type,
      content,
      content,
      (eventType, eventContent, stateContent) => {
        const lookup = (stateType, stateKey) => {
          const found = room.lookup(stateType, stateKey);
          if (!found || stateType === "m.room.member") return found;
          return {
            ...found,
            pdu: { ...found.pdu, content: { state_default: 0, ...stateContent } },
          };
        };
        const pdu = { ...template.pdu, type: eventType, content: eventContent, prev_events: [] };
        expect(room.authEvents(pdu).length).toBeLessThanOrEqual(6);
        const verdict = authorise({ ...template, pdu }, lookup, room.rules);
        expect(verdict.allowed || describeRejection(verdict.reason).length > 0).toBe(true);
      },
    );
    await fc.assert(property, { seed: number, numRuns: 150 });
  });
});
