import { expect, test } from "vitest";
import { LIMITS } from "../../../src/platform/limits/requests.ts";
import { type Json, ok, path, type User, useSharedServer } from "../../support/index.ts";

const server = useSharedServer();

const rule = (kind: string, id: string) => path`/pushrules/global/${kind}/${id}`;
const idsOf = async (user: User, kind: string) =>
  (await ok(user.get("/pushrules/"))).global[kind].map((found: Json) => found.rule_id);
const addKeyword = (user: User, word: string, query = {}) =>
  user.put(rule("content", word), { pattern: word, actions: ["notify"] }, { query });

test("a new user has the default rules, wherever a client looks for them", async () => {
  const alice = await server.register("alice");

  const rules = await ok(alice.get("/pushrules/"));

  expect(rules.global.override[0]).toMatchObject({ rule_id: ".m.rule.master", enabled: false });
  expect(rules.global.content).toEqual([]);
  expect(await ok(alice.get(rule("override", ".m.rule.is_user_mention")))).toMatchObject({
    default: true,
    conditions: [{ key: "content.m\\.mentions.user_ids", value: alice.userId }],
  });
  expect(await ok(alice.get("/pushrules"))).toEqual(rules);
  expect(await ok(alice.get("/pushrules/global/"))).toEqual(rules.global);
  expect(await ok(alice.get(path`/user/${alice.userId}/account_data/m.push_rules`))).toEqual(rules);
});

test.each([
  ["override", "mine", { conditions: [{ kind: "org.example.new", extra: [1] }] }],
  [
    "underride",
    "__proto__",
    { conditions: [{ kind: "event_property_is", key: "a", value: null }] },
  ],
  ["content", "cake", { pattern: "cake*" }],
  ["room", "!room:localhost", {}],
  ["sender", "@a/b:localhost", {}],
])("a user's own %s rule can be added, adjusted and deleted", async (kind, id, definition) => {
  const alice = await server.register("alice");
  const target = rule(kind, id);
  const actions = ["notify", { set_tweak: "sound", value: "ping" }];

  await ok(alice.put(target, { ...definition, actions: [] }));
  expect(await ok(alice.get(`${target}/enabled`))).toEqual({ enabled: true });
  await ok(alice.put(`${target}/enabled`, { enabled: false }));
  await ok(alice.put(`${target}/actions`, { actions }));

  expect(await ok(alice.get(`${target}/actions`))).toEqual({ actions });
  expect(await ok(alice.get(target))).toEqual({
    ...definition,
    rule_id: id,
    default: false,
    enabled: false,
    actions,
  });

  await ok(alice.delete(target));
  expect(await idsOf(alice, kind)).not.toContain(id);
});

test("a user's rules come after the master rule and before the other defaults", async () => {
  const alice = await server.register("alice");

  await ok(alice.put(rule("override", "mine"), { actions: [] }));
  await ok(alice.put(rule("underride", "mine"), { actions: [] }));

  expect((await idsOf(alice, "override")).slice(0, 3)).toEqual([
    ".m.rule.master",
    "mine",
    ".org.matrix.msc4028.encrypted_event",
  ]);
  expect((await idsOf(alice, "underride")).slice(0, 2)).toEqual(["mine", ".m.rule.call"]);
});

test("a new rule goes first unless it is placed, and an updated one stays as it was", async () => {
  const alice = await server.register("alice");
  await ok(addKeyword(alice, "a"));
  await ok(addKeyword(alice, "b"));
  await ok(addKeyword(alice, "c", { before: "a" }));
  await ok(addKeyword(alice, "d", { after: "a" }));
  await ok(addKeyword(alice, "e", { before: "b", after: "d" }));
  expect(await idsOf(alice, "content")).toEqual(["e", "b", "c", "a", "d"]);

  await ok(alice.put(`${rule("content", "a")}/enabled`, { enabled: false }));
  await ok(addKeyword(alice, "a"));
  await ok(addKeyword(alice, "e", { after: "c" }));

  expect(await idsOf(alice, "content")).toEqual(["b", "c", "e", "a", "d"]);
  expect(await ok(alice.get(`${rule("content", "a")}/enabled`))).toEqual({ enabled: false });
});

test("a default rule can be adjusted, for that user alone, and never deleted", async () => {
  const [alice, bob] = [await server.register("alice"), await server.register("bob")];
  const target = rule("underride", ".m.rule.message");
  const original = await ok(bob.get(target));

  await ok(alice.put(`${target}/enabled`, { enabled: false }));
  await ok(alice.put(`${target}/actions`, { actions: [] }));
  expect(await alice.delete(target)).toBeRefused(400, "M_INVALID_PARAM");

  expect(await ok(alice.get(target))).toEqual({ ...original, enabled: false, actions: [] });
  expect(await ok(bob.get(target))).toEqual(original);
});

test("concurrent edits all survive", async () => {
  const alice = await server.register("alice");
  const words = Array.from({ length: 20 }, (_, n) => `word${n}`);
  const master = `${rule("override", ".m.rule.master")}/enabled`;

  await Promise.all([
    ok(alice.put(master, { enabled: true })),
    ...words.map((word) => ok(addKeyword(alice, word))),
  ]);

  expect(new Set(await idsOf(alice, "content"))).toEqual(new Set(words));
  expect(await ok(alice.get(master))).toEqual({ enabled: true });
});

test.each(["missing", ".m.rule.message", "constructor"])(
  "override rule %s is a 404",
  async (id) => {
    const alice = await server.register("alice");
    const target = rule("override", id);

    for (const reply of await Promise.all([
      alice.get(target),
      alice.delete(target),
      alice.get(`${target}/enabled`),
      alice.put(`${target}/enabled`, { enabled: true }),
      alice.get(`${target}/actions`),
      alice.put(`${target}/actions`, { actions: [] }),
    ])) {
      expect(reply).toBeRefused(404, "M_NOT_FOUND");
    }
  },
);

test("bad input is refused and changes nothing", async () => {
  const alice = await server.register("alice");
  const before = await ok(alice.get("/pushrules/"));
  const mine = rule("override", "mine");
  const actions = ["notify"];

  for (const [target, body, errcode] of [
    [rule("constructor", "mine"), { actions }, "M_INVALID_PARAM"],
    [rule("override", ".m.rule.master"), { actions }, "M_INVALID_PARAM"],
    [rule("override", "a/b"), { actions }, "M_INVALID_PARAM"],
    [rule("override", "a\\b"), { actions }, "M_INVALID_PARAM"],
    [rule("room", "room"), { actions }, "M_INVALID_PARAM"],
    [rule("sender", "bob"), { actions }, "M_INVALID_PARAM"],
    [rule("content", "cake"), { actions }, "M_MISSING_PARAM"],
    [mine, {}, "M_MISSING_PARAM"],
    [mine, { actions: [1] }, "M_BAD_JSON"],
    [mine, { actions, conditions: [{}] }, "M_MISSING_PARAM"],
    [mine, { actions, conditions: [{ kind: "event_match", key: "type" }] }, "M_BAD_JSON"],
    [mine, { actions, conditions: [{ kind: "room_member_count", is: "few" }] }, "M_BAD_JSON"],
    [`${mine}?before=missing`, { actions }, "M_UNKNOWN"],
    [`${mine}?after=.m.rule.master`, { actions }, "M_UNKNOWN"],
    [`${rule("override", ".m.rule.master")}/enabled`, { enabled: "yes" }, "M_BAD_JSON"],
  ] as const) {
    expect(await alice.put(target, body)).toBeRefused(400, errcode);
  }

  expect(await ok(alice.get("/pushrules/"))).toEqual(before);
});

test("the number of rules is bounded", async () => {
  const alice = await server.register("alice");
  const content = Array.from({ length: LIMITS.pushRulesPerUser }, (_, n) => ({
    rule_id: `word${n}`,
  }));
  await server.query(
    `INSERT INTO account_data (user_key, room_id, type, position, content)
     SELECT user_key, '', 'm.push_rules', 1, ? FROM users WHERE user_id = ?`,
    JSON.stringify({ added: { content } }),
    alice.userId,
  );

  expect(await addKeyword(alice, "extra")).toBeRefused(413, "M_TOO_LARGE");
  await ok(addKeyword(alice, "word0"));
});
