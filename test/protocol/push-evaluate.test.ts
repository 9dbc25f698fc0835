import { describe, expect, test } from "vitest";
import type { RoomEvent } from "../../src/protocol/events.ts";
import { matchesWhole, matchesWords } from "../../src/protocol/glob.ts";
import type { UserId } from "../../src/protocol/identifiers.ts";
import type { JsonObject } from "../../src/protocol/json.ts";
import { highlights, PushEvaluator } from "../../src/protocol/push/evaluate.ts";
import { type RuleChanges, rulesetOf } from "../../src/protocol/push/rule-changes.ts";
import type { PushRule } from "../../src/protocol/push/rules.ts";
import { CONTENT_PATTERN_CHARACTERS } from "../../src/store/push/push-settings.ts";

const [ALICE, BOB, ROOM] = [
  "@alice:example.org",
  "@bob:example.org" as UserId,
  "!room:example.org",
];

function evaluate(
  fields: object,
  changes: RuleChanges = {},
  { members = 3, level = 0, ignored = "" } = {},
) {
  const pdu = { type: "m.room.message", sender: ALICE, content: {}, ...fields };
  const evaluator = new PushEvaluator({ id: "$event", roomId: ROOM, pdu } as RoomEvent, {
    memberCount: members,
    power: { user: () => level, notification: (key) => (key === "room" ? 50 : 0) },
  });
  const ruleset = rulesetOf(BOB, changes);
  return evaluator.notificationFor({
    userId: BOB,
    ruleset,
    ignored: new Set([ignored]),
    displayName: "B*b (x)",
  });
}

const rule = (rule_id: string, fields: Partial<PushRule> = {}): PushRule => ({
  rule_id,
  default: false,
  enabled: true,
  actions: ["notify", rule_id],
  ...fields,
});

describe("globs", () => {
  test.each([
    ["lunc?*", "Lunch plans", true],
    ["lunc?*", "LUNCH", true],
    ["lunc?*", " lunch", false],
    ["lunc?*", "lunc", false],
    ["*", "", true],
    ["a*a", "a", false],
    ["a*b", "a\nb", true],
    ["a*b", "abab", true],
    ["a*b", "aba", false],
    ["?", "😀", true],
    ["??", "😀", false],
    ["a.?", "abc", false],
    ["[a-z]*", "a", false],
    ["(\\-*", "(\\-)", true],
    ["É", "é", true],
  ])("%j on the whole of %j: %j", (glob, text, expected) => {
    expect(matchesWhole(glob, text)).toBe(expected);
  });

  test.each([
    ["ex*ple", "An example event.", true],
    ["ex*ple", "exple", true],
    ["ex*ple", "An exciting triple-whammy", true],
    ["ex*ple", "examples", false],
    ["cake", "pancake, then CAKE!", true],
    ["cake", "pancake", false],
    ["cake", "cake_", false],
    ["cake", "écake", true],
    ["cake*", "cakes", true],
    ["*cake", "pancake", true],
    ["@room", "hey @room:", true],
    ["@room", "@rooms", false],
    ["a b", "a b", true],
    ["", "a", false],
  ])("%j on the words of %j: %j", (glob, text, expected) => {
    expect(matchesWords(glob, text)).toBe(expected);
  });

  test.each(["?", "k", "k?"])("the longest glob of %j that a user may have compiles", (unit) => {
    const length = CONTENT_PATTERN_CHARACTERS;
    expect(matchesWords(unit.repeat(length / unit.length), `😀 ${"k".repeat(length)}`)).toBe(true);
  });

  test("many stars do not backtrack", () => {
    const glob = `${"a*".repeat(200)}b`;
    expect(matchesWhole(glob, "a".repeat(60_000))).toBe(false);
    expect(matchesWords(glob, "a ".repeat(30_000))).toBe(false);
  });
});

const match = (key: string, pattern: string) => ({ kind: "event_match", key, pattern });
const is = (key: string, value: JsonObject[string]) => ({ kind: "event_property_is", key, value });
const contains = (key: string, value: JsonObject[string]) => ({
  kind: "event_property_contains",
  key,
  value,
});
const members = (comparison: string) => ({ kind: "room_member_count", is: comparison });

test.each<[JsonObject, JsonObject, boolean]>([
  [match("content.topic", "lunch"), { topic: "Lunch" }, true],
  [match("content.topic", "lunch"), { topic: "lunch plans" }, false],
  [match("content.body", "lunch"), { body: "lunch plans" }, true],
  [match("content.topic", "*"), { topic: null }, false],
  [match("state_key", "*"), {}, false],
  [match("room_id", ROOM), {}, true],
  [match("content.constructor.name", "*"), {}, false],
  [match("content.list.0", "*"), { list: ["a"] }, false],
  [is("content.m\\.federate", true), { "m.federate": true }, true],
  [is("content.m.federate", true), { "m.federate": true }, false],
  [is("content.a", true), { a: 1 }, false],
  [is("content.a", "x"), { a: "X" }, false],
  [is("content.a", null), { a: null }, true],
  [is("content.a", null), {}, false],
  [is("content.a", undefined), {}, false],
  [contains("content.a", 1), { a: [{}, 1] }, true],
  [contains("content.a", 1), { a: ["1", [1]] }, false],
  [contains("content.a", "x"), { a: "x" }, false],
  [{ kind: "contains_display_name" }, { body: "Hello b*b (X)!" }, true],
  [{ kind: "contains_display_name" }, { body: "Hello Bob (x)" }, false],
  [{ kind: "contains_display_name" }, { body: 5 }, false],
  ...["3", "==3", "<=3", ">=3", "<4", ">2", "<=4", ">=2"].map(
    (text): [JsonObject, JsonObject, boolean] => [members(text), {}, true],
  ),
  ...["2", "==4", "<3", ">3", "<=2", ">=4", "=3", ""].map(
    (text): [JsonObject, JsonObject, boolean] => [members(text), {}, false],
  ),
  [{ kind: "sender_notification_permission", key: "room" }, {}, false],
  [{ kind: "sender_notification_permission", key: "other" }, {}, true],
  [{ kind: "org.example.unknown" }, {}, false],
])("the condition %j on %j: %j", (condition, content, expected) => {
  const added = { override: [rule("own", { conditions: [condition] })] };
  expect(evaluate({ content }, { added })?.includes("own")).toBe(expected);
});

const sound = (value: string) => ({ set_tweak: "sound", value });
const HIGHLIGHT = { set_tweak: "highlight" };
const invite = (state_key: string) => ({
  type: "m.room.member",
  state_key,
  content: { membership: "invite" },
});
const mention = { content: { "m.mentions": { user_ids: [BOB] } } };
const everyone = { content: { "m.mentions": { room: true } } };

test.each([
  ["a message", {}, {}, ["notify"]],
  ["a message between two", {}, { members: 2 }, ["notify", sound("default")]],
  ["an encrypted message", { type: "m.room.encrypted" }, {}, ["notify"]],
  ["a notice", { content: { msgtype: "m.notice" } }, {}, undefined],
  ["a name in the body", { content: { body: "bob @room" } }, { level: 100 }, ["notify"]],
  ["a mention", mention, {}, ["notify", sound("default"), HIGHLIGHT]],
  ["a room mention", everyone, { level: 50 }, ["notify", HIGHLIGHT]],
  ["a room mention without power", everyone, { level: 49 }, ["notify"]],
  ["an invite", invite(BOB), {}, ["notify", sound("default")]],
  ["another's invite", invite("@carol:example.org"), {}, undefined],
  ["a tombstone", { type: "m.room.tombstone", state_key: "" }, {}, ["notify", HIGHLIGHT]],
  ["a reaction", { type: "m.reaction" }, {}, undefined],
  ["an edit", { content: { "m.relates_to": { rel_type: "m.replace" } } }, {}, undefined],
  ["a call", { type: "m.call.invite" }, {}, ["notify", sound("ring")]],
  ["an unknown type", { type: "org.example" }, {}, undefined],
  ["one's own event", { ...mention, sender: BOB }, {}, undefined],
  ["an ignored user's event", mention, { ignored: ALICE }, undefined],
])("the default rules on %s", (_, fields, room, expected) => {
  expect(evaluate(fields, {}, room)).toEqual(expected);
});

const MSC4028 = ".org.matrix.msc4028.encrypted_event";
const mentionsOnly = { room: [rule(ROOM, { actions: [] })] };

test.each<[string, RuleChanges, object, unknown]>([
  ["between two", {}, { members: 2 }, ["notify", sound("default")]],
  ["for mentions only", { added: mentionsOnly }, {}, "push-only"],
  [
    "with its default off",
    { adjusted: { ".m.rule.encrypted": { enabled: false } } },
    {},
    "push-only",
  ],
  ["from an ignored user", { added: mentionsOnly }, { ignored: ALICE }, undefined],
  ["in a muted room", { added: { override: [rule(ROOM, { actions: [] })] } }, {}, undefined],
  [
    "without MSC4028",
    { added: mentionsOnly, adjusted: { [MSC4028]: { enabled: false } } },
    {},
    undefined,
  ],
  [
    "with MSC4028 tweaked",
    { added: mentionsOnly, adjusted: { [MSC4028]: { actions: ["notify", HIGHLIGHT] } } },
    {},
    ["notify", HIGHLIGHT],
  ],
])("an encrypted event %s", (_, changes, room, expected) => {
  expect(evaluate({ type: "m.room.encrypted" }, changes, room)).toEqual(expected);
});

test("kinds are tried in order, skipping disabled rules, and the master rule comes first", () => {
  const kinds = [
    ["override", rule("override")],
    ["content", rule("content", { pattern: "cake" })],
    ["room", rule(ROOM)],
    ["sender", rule(ALICE)],
    ["underride", rule("underride")],
  ] as const;
  const cake = { content: { body: "cake" } };
  for (const [first, [, winner]] of kinds.entries()) {
    const added = Object.fromEntries(
      kinds.map(([kind, own], index) => [kind, [{ ...own, enabled: index >= first }]]),
    );
    expect(evaluate(cake, { added })).toEqual(winner.actions);
    expect(
      evaluate(cake, { added, adjusted: { ".m.rule.master": { enabled: true } } }),
    ).toBeUndefined();
  }
});

test("historical actions are ignored, and a highlight's value defaults to true", () => {
  const withActions = (actions: string[]) =>
    evaluate({}, { added: { room: [rule(ROOM, { actions })] } });
  expect(withActions(["dont_notify"])).toBeUndefined();
  expect(withActions(["coalesce", "notify"])).toEqual(["notify"]);
  const tweaks = [
    HIGHLIGHT,
    { ...HIGHLIGHT, value: true },
    { ...HIGHLIGHT, value: false },
    sound("a"),
  ];
  expect(tweaks.map((tweak) => highlights(["notify", tweak]))).toEqual([true, true, false, false]);
});
