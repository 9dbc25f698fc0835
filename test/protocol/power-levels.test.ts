import { describe, expect, test } from "vitest";
import { parseJson } from "../../src/protocol/json.ts";
import { parseLevel, readPowerLevels } from "../../src/protocol/power-levels.ts";
import { findRoomRules } from "../../src/protocol/room-versions.ts";
import { ALICE, BOB, CAROL, Room, versions, ZARA } from "./room.ts";

const read = (room) => readPowerLevels(room.lookup, room.rules);

const requirements = (levels) => ({
  message: levels.toSend("constructor", false),
  state: levels.toSend("__proto__", true),
  topic: levels.toSend("m.room.topic", true),
  actions: ["ban", "kick", "invite", "redact"].map((action) => levels.needed(action)),
  room: levels.notification("room"),
});

describe.each(versions())("power levels in room version %s", (version) => {
  const number = Number(version);
  const parse = (text) => parseLevel(parseJson(text), findRoomRules(version));

  test("defaults", () => {
    const defaults = { message: 0, state: 50, topic: 50, actions: [50, 50, 0, 50], room: 50 };
    expect(requirements(read(new Room(version)))).toEqual(defaults);
    expect(requirements(read(new Room(version).withLevels({})))).toEqual(defaults);
  });

  test("given values", () => {
    const levels = read(
      new Room(version).withLevels({
        events_default: 1,
        state_default: 2,
        events: { "m.room.topic": 0 },
        ban: 3,
        kick: 4,
        invite: 5,
        redact: 6,
        notifications: { room: 7 },
        users_default: 8,
        users: { [BOB]: 0 },
      }),
    );
    expect(requirements(levels)).toEqual({
      message: 1,
      state: 2,
      topic: 0,
      actions: [3, 4, 5, 6],
      room: 7,
    });
    expect([levels.user(BOB), levels.user(CAROL)]).toEqual([0, 8]);
    expect(levels.namedUsers()).toEqual([ALICE, BOB]);
  });

  test("creators", () => {
    const room = new Room(version, { creator: BOB, additional_creators: [ZARA] });
    const powers = () => [ALICE, BOB, ZARA].map((user) => read(room).user(user));
    const initial = { 11: [100, 0, 0], 12: [Infinity, 0, Infinity] }[version] ?? [0, 100, 0];
    expect(powers()).toEqual(initial);
    room.withLevels({});
    expect(powers()).toEqual(number === 12 ? initial : [0, 0, 0]);
  });

  test("strings count up to version 9", () => {
    expect(['"100"', '"000100"', '" +100 "', '"-100"'].map(parse)).toEqual(
      number <= 9 ? [100, 100, 100, -100] : Array(4).fill(undefined),
    );
  });

  test("floats are truncated up to version 5", () => {
    expect(["50.57", "5.114698E4", "-1.9"].map(parse)).toEqual(
      number <= 5 ? [50, 51_146, -1] : Array(3).fill(undefined),
    );
  });

  test("nothing else is a level", () => {
    const others = [
      '""',
      '"1.5"',
      '"1e2"',
      '"0x10"',
      '"+-1"',
      '"Infinity"',
      "1e999",
      "true",
      "null",
      "[1]",
    ];
    expect(others.filter((text) => parse(text) !== undefined)).toEqual([]);
  });
});
