import { expect, test } from "vitest";
import { allowsRoom, matchesFilter, pickFields, syncFilter } from "../../src/protocol/filters.ts";

test.each([
  ["m.room.message", "m.room.message", true],
  ["m.room", "m.room.message", false],
  ["m.*", "m.room.message", true],
  ["*", "", true],
  ["*.room.*e", "m.room.message", true],
  ["m.?", "m.a", false],
  ["m.*", "mxroom", false],
  ["ab*ba", "aba", false],
  ["a*b*bc", "abc", false],
  [`${"*a".repeat(100)}*b*`, "a".repeat(255), false],
])("the type pattern %s against %s is %s", (pattern, type, matches) => {
  expect(matchesFilter({ types: [pattern] }, { type })).toBe(matches);
  expect(matchesFilter({ not_types: [pattern] }, { type })).toBe(!matches);
});

const event = { type: "m.a", sender: "@a:x", roomId: "!r:x", content: { url: "mxc://x/y" } };

test.each([
  [undefined, true],
  [{}, true],
  [{ types: [] }, false],
  [{ types: ["m.a"], not_types: ["m.*"] }, false],
  [{ senders: ["@a:x"] }, true],
  [{ senders: ["@b:x"] }, false],
  [{ senders: ["@a:x"], not_senders: ["@a:x"] }, false],
  [{ rooms: ["!r:x"] }, true],
  [{ not_rooms: ["!r:x"] }, false],
  [{ contains_url: true }, true],
  [{ contains_url: false }, false],
])("the filter %j passes the event: %s", (filter, passes) => {
  expect(matchesFilter(filter, event)).toBe(passes);
});

test("null restricts nothing, and an empty list allows nothing", () => {
  expect(allowsRoom(syncFilter.parse({ room: { rooms: null } }).room, "!r:x")).toBe(true);
  expect(allowsRoom(syncFilter.parse({ room: { rooms: [] } }).room, "!r:x")).toBe(false);
});

const FIELDS = '{"type":"t","content":{"a":1,"m.b":{"c":2,"d":3},"e\\\\f":4,"__proto__":{"g":5}}}';

test.each([
  [["type", "content.a"], '{"type":"t","content":{"a":1}}'],
  [["content.m\\.b.c"], '{"content":{"m.b":{"c":2}}}'],
  [["content.m\\.b.c", "content.m\\.b"], '{"content":{"m.b":{"c":2,"d":3}}}'],
  [["content.e\\\\f"], '{"content":{"e\\\\f":4}}'],
  [["content.e\\f"], '{"content":{"e\\\\f":4}}'],
  [["content.__proto__.g"], '{"content":{"__proto__":{"g":5}}}'],
  [["content.m.b", "type.length", "constructor", "__proto__", ""], "{}"],
])("event_fields %j gives %s", (fields, expected) => {
  expect(JSON.stringify(pickFields(JSON.parse(FIELDS), fields))).toBe(expected);
});
