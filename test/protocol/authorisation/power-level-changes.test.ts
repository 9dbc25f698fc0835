import { describe, expect, test } from "vitest";
import { ALICE, BOB, CAROL, joinedRoom, levels, versions } from "../room.ts";

const NAMED_LEVELS = [
  "users_default",
  "events_default",
  "state_default",
  "ban",
  "redact",
  "kick",
  "invite",
];

const bobAt50 = (content) => ({
  ...content,
  users: { [BOB]: 50, ...content.users },
  events: { "m.room.power_levels": 0, ...content.events },
});

describe.each(versions())("power level events in room version %s", (version) => {
  const number = Number(version);
  const first = (content) => joinedRoom(version).judge(levels(ALICE, content));
  const change = (before, after) =>
    joinedRoom(version)
      .withLevels(bobAt50(before))
      .judge(levels(BOB, bobAt50(after)));

  test("the first may set any level", () => {
    expect(first({})).toBe("allowed");
    expect(first({ ban: 9000, users: { [BOB]: 9000 } })).toBe("allowed");
  });

  test("levels are integers from version 10", () => {
    const malformed = [
      ...NAMED_LEVELS.flatMap((name) => [{ [name]: "50" }, { [name]: null }]),
      ...["events", "notifications"].flatMap((name) => [{ [name]: { a: "50" } }, { [name]: [] }]),
    ];
    const room = joinedRoom(version);
    for (const content of malformed)
      expect(room.judge(levels(ALICE, content))).toBe(
        number >= 10 ? "levels-malformed" : "allowed",
      );
  });

  test("users maps user IDs to levels", () => {
    for (const users of [null, [], { bob: 1 }, { [BOB]: "a" }, { [BOB]: null }])
      expect(first({ users })).toBe("user-levels-malformed");
    expect(first({ users: { [BOB]: "50" } })).toBe(
      number >= 10 ? "user-levels-malformed" : "allowed",
    );
  });

  test("users leaves out the creators from version 12", () => {
    const room = joinedRoom(version, { additional_creators: [CAROL] });
    for (const creator of [ALICE, CAROL]) {
      expect(room.judge(levels(ALICE, { users: { [creator]: 0 } }))).toBe(
        number < 12 ? "allowed" : "levels-name-creator",
      );
    }
  });

  test.each([
    ...NAMED_LEVELS.map((name) => [name, (level) => ({ [name]: level }), 1]),
    ["an event's level", (level) => ({ events: { a: level } }), 1],
    ["the level of __proto__", (level) => ({ events: { ["__proto__"]: level } }), 1],
    ["a notification's level", (level) => ({ notifications: { room: level } }), 6],
  ])("%s changes only within the sender's level", (_name, at, since) => {
    const refused = (reason) => (number >= since ? reason : "allowed");
    expect(change({}, at(50))).toBe("allowed");
    expect(change(at(50), at(0))).toBe("allowed");
    expect(change(at(50), {})).toBe("allowed");
    expect(change(at(51), at(51))).toBe("allowed");
    expect(change(at(51), at(50))).toBe(refused("old-level-above-sender"));
    expect(change(at(51), {})).toBe(refused("old-level-above-sender"));
    expect(change({}, at(51))).toBe(refused("new-level-above-sender"));
    expect(change(at(50), at(51))).toBe(refused("new-level-above-sender"));
  });

  test("another user's level changes only from below the sender's", () => {
    const carol = (level) => ({ users: { [CAROL]: level } });
    expect(change({}, carol(50))).toBe("allowed");
    expect(change(carol(49), {})).toBe("allowed");
    expect(change(carol(99), carol(99))).toBe("allowed");
    expect(change(carol(50), carol(49))).toBe("target-not-outranked");
    expect(change(carol(50), {})).toBe("target-not-outranked");
    expect(change({}, carol(51))).toBe("new-level-above-sender");
  });

  test("the sender may lower their own level but not raise it", () => {
    expect(change({}, { users: { [BOB]: 0 } })).toBe("allowed");
    expect(change({}, { users: { [BOB]: 51 } })).toBe("new-level-above-sender");
  });

  test("a member at level 0 cannot promote themselves", () => {
    const promotion = (content) => levels(BOB, { ...content, users: { [BOB]: 100 } });
    expect(joinedRoom(version).judge(promotion())).toBe("below-event-level");
    const open = { state_default: 0 };
    expect(joinedRoom(version).withLevels(open).judge(promotion(open))).toBe(
      "new-level-above-sender",
    );
  });

  if (number <= 9) {
    test("strings are compared as numbers", () => {
      expect(change({ ban: "100" }, { ban: 100 })).toBe("allowed");
      expect(change({}, { ban: "100" })).toBe("new-level-above-sender");
      expect(change({ ban: "100" }, { ban: "junk" })).toBe("old-level-above-sender");
    });
  }

  if (number <= 5) {
    test("floats are truncated, and must fit a double", () => {
      expect(change({}, { users: { [CAROL]: JSON.rawJSON("50.9") } })).toBe("allowed");
      expect(change({}, { ban: JSON.rawJSON("5.1e1") })).toBe("new-level-above-sender");
      // Such an event cannot be signed.
      const room = joinedRoom(version);
      const event = room.build(levels(ALICE, {}));
      const judge = (content) => room.judgeEvent({ ...event, pdu: { ...event.pdu, content } });
      expect(judge({ ban: JSON.rawJSON("1e999") })).toBe("levels-malformed");
      expect(judge({ users: { [BOB]: JSON.rawJSON("1e999") } })).toBe("user-levels-malformed");
    });
  }
});
