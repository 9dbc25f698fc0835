// Converts made-up rooms from just those of Synapse's tables and columns that hold a room's graph.
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { expect, onTestFinished, test, vi } from "vitest";
import { Draft } from "../../../cli/import/frame/draft.ts";
import { Report } from "../../../cli/import/frame/report.ts";
import { SqliteSource } from "../../../cli/import/frame/sqlite-source.ts";
import { events } from "../../../cli/import/rooms/events.ts";
import { gaps } from "../../../cli/import/rooms/gaps.ts";
import { redactions } from "../../../cli/import/rooms/redactions.ts";
import { retention } from "../../../cli/import/rooms/retention.ts";
import { rooms } from "../../../cli/import/rooms/rooms.ts";
import { states } from "../../../cli/import/rooms/states.ts";
import { timelines } from "../../../cli/import/rooms/timelines.ts";
import { FOREVER } from "../../../src/store/database/stream.ts";
import type { Json } from "../../support/index.ts";
import { picker } from "../../support/picker.ts";
import { newFolder } from "../backup/archives.ts";

const ROOM = "!room:far.test";

const TABLES = {
  rooms: "room_id, room_version, is_public",
  partial_state_rooms: "room_id",
  events: "event_id, room_id, stream_ordering, topological_ordering, outlier, received_ts",
  event_json: "event_id PRIMARY KEY, json, internal_metadata",
  event_to_state_groups: "event_id PRIMARY KEY, state_group",
  rejections: "event_id, reason",
  redactions: "event_id, redacts",
  room_ban_redactions: "room_id, user_id, redacting_event_id, redact_end_ordering",
  room_retention: "room_id, event_id, max_lifetime",
  state_groups: "id, room_id",
  state_group_edges: "state_group, prev_state_group",
  state_groups_state: "state_group, type, state_key, event_id",
  current_state_events: "room_id, type, state_key, event_id",
  event_forward_extremities: "room_id, event_id",
};

/** Event IDs by type and state key, with a space between. */
type State = Record<string, string>;

interface Made {
  pdu?: Json;
  parents?: string[];
  ordering?: number;
  group?: number;
  metadata?: object;
  isRejected?: boolean;
}

class Synapse {
  readonly #sqlite = new DatabaseSync(":memory:");
  #depth = 0;
  #groups = 0;

  constructor() {
    for (const [name, columns] of Object.entries(TABLES))
      this.#sqlite.exec(`CREATE TABLE ${name} (${columns})`);
    this.insert("rooms", ROOM, "10", 0);
    this.addGroup({});
  }

  insert(table: keyof typeof TABLES, ...values: (string | number | null)[]): void {
    this.#sqlite
      .prepare(`INSERT INTO ${table} VALUES (${values.map(() => "?").join()})`)
      .run(...values);
  }

  addGroup(entries: State, parent?: number): number {
    const group = ++this.#groups;
    this.insert("state_groups", group, ROOM);
    if (parent) this.insert("state_group_edges", group, parent);
    for (const [piece, id] of Object.entries(entries))
      this.insert("state_groups_state", group, ...piece.split(" "), id);
    return group;
  }

  /** Each event is deeper than the one before. A group of 0 makes an outlier. */
  add(
    id: string,
    { pdu, parents = [], ordering, group = 1, metadata = {}, isRejected }: Made = {},
  ) {
    const depth = ++this.#depth;
    const json = JSON.stringify({
      type: "m.room.message",
      sender: "@bob:far.test",
      content: { body: id },
      origin_server_ts: depth,
      prev_events: parents,
      auth_events: [],
      ...pdu,
    });
    this.insert("events", id, ROOM, ordering ?? depth, depth, Number(group === 0), depth);
    this.insert("event_json", id, json, JSON.stringify(metadata));
    if (group) this.insert("event_to_state_groups", id, group);
    if (isRejected) this.insert("rejections", id, "auth_error");
  }

  async convert(options = {}): Promise<{ draft: Draft; report: Report }> {
    const folder = await newFolder();
    this.#sqlite.prepare("VACUUM INTO ?").run(join(folder, "synapse.db"));
    const source = new SqliteSource(join(folder, "synapse.db"));
    const [draft, report] = [new Draft(folder, undefined), new Report()];
    onTestFinished(() => source.close().then(() => draft.close()));
    draft.run("UPDATE stream SET position = 1000000");
    const config = { serverName: "near.test", options };
    const run: Json = { config, source, stateSource: source, draft, report, progress() {} };
    for (const converter of [rooms, events, redactions, retention, gaps, states, timelines])
      await converter.convert(run);
    return { draft, report };
  }
}

function stateAt(draft: Draft, base: number, deltas = "[]"): State {
  const columns = "s.type || ' ' || s.state_key AS piece, event_id";
  const rows = [
    ...draft.all<Json>(
      `SELECT ${columns} FROM room_state AS s JOIN events USING (event_key) WHERE since <= ?1 AND until > ?1`,
      base,
    ),
    ...draft.all<Json>(
      `SELECT ${columns} FROM json_each(?) AS layer CROSS JOIN state_deltas AS s ON delta_key = value
       LEFT JOIN events USING (event_key) ORDER BY layer.key`,
      deltas,
    ),
  ];
  const state = new Map(rows.map(({ piece, event_id }) => [piece, event_id]));
  return Object.fromEntries(state.entries().filter(([, id]) => id !== null));
}

const historyOf = (draft: Draft): string[] =>
  draft
    .all<Json>(
      "SELECT event_id FROM events WHERE position IS NOT NULL ORDER BY position, backfill_offset",
    )
    .map(({ event_id }) => event_id);

/** A graph with forks, merges, resets and refused events. Its first part was backfilled. */
function growRoom(synapse: Synapse, seed: number) {
  const pick = picker(seed);
  const chance = (oneIn: number) => pick([...Array(oneIn).keys()]) === 0;
  const users = Array.from({ length: 80 }, (_, n) => `@user${n}:${n % 9 ? "far" : "near"}.test`);
  const made: { id: string; before: State; after: State; group: number }[] = [];
  for (let nth = 0; nth < 400; nth++) {
    const [id, isLive] = [`$${nth}`, nth >= 150];
    const parent = isLive && chance(4) ? pick(made.slice(-30)) : made.at(-1);
    const merged = parent && chance(6) ? pick(made.slice(-30)) : undefined;
    const before = { ...parent?.after, ...merged?.after };
    if (merged) delete before[pick(Object.keys(before))];
    let group = parent && !merged ? parent.group : synapse.addGroup(before);

    const [user, isRejected] = [pick(users), isLive && chance(20)];
    const piece = `m.room.member ${user}`;
    const content = { membership: pick(["join", "join", "leave"]) };
    const member = {
      type: "m.room.member",
      state_key: user,
      content,
      unsigned: { replaces_state: before[piece] },
    };
    const isState = chance(2);
    const after = isState && !isRejected ? { ...before, [piece]: id } : before;
    if (after !== before)
      group = chance(15) ? synapse.addGroup(after) : synapse.addGroup({ [piece]: id }, group);
    synapse.add(id, {
      pdu: { sender: user, ...(isState && member) },
      parents: [parent, merged].flatMap((each) => each?.id ?? []),
      ordering: isLive ? nth : -1 - nth,
      metadata: { soft_failed: isLive && chance(20) },
      group,
      isRejected,
    });
    made.push({ id, before, after, group });
  }
  return made;
}

test.for([1, 2])("the state before each event is Synapse's, with seed %i", async (seed) => {
  const synapse = new Synapse();
  const made = growRoom(synapse, seed);
  const current = made.at(-7)!.after;
  for (const [piece, id] of Object.entries(current))
    synapse.insert("current_state_events", ROOM, ...piece.split(" "), id);
  const { draft } = await synapse.convert();

  for (const { id, before } of made) {
    const event = draft.get<Json>("SELECT * FROM events WHERE event_id = ?", id);
    const idOf = (key: number) =>
      draft.get<Json>("SELECT * FROM events WHERE event_key = ?", key)?.event_id;
    expect(stateAt(draft, event.state_base, event.state_deltas ?? undefined), id).toEqual(before);
    expect(idOf(event.sender_member), id).toBe(before[`m.room.member ${event.sender}`]);
    expect(idOf(event.replaces), id).toBe(before[`m.room.member ${event.state_key}`]);
  }
  expect(draft.count("SELECT max(json_array_length(state_deltas)) FROM events")).toBeLessThan(8);
  expect(stateAt(draft, FOREVER - 1)).toEqual(current);
  const joined = draft.count(
    "SELECT count(*) FROM room_state WHERE membership = 'join' AND until = ?",
    FOREVER,
  );
  expect(draft.count("SELECT joined_count FROM rooms")).toBe(joined);
  expect(draft.count("SELECT sum(joined) FROM room_servers")).toBe(joined);
  expect(draft.count("SELECT count(*) FROM gaps")).toBe(0);
});

test("backfilled events, an old invite and an island take their places around the gaps", async () => {
  const synapse = new Synapse();
  synapse.add("$island", { parents: ["$before-island"], ordering: -9 });
  synapse.add("$older", { parents: ["$unfetched"], ordering: -3 });
  synapse.add("$invite", { parents: ["$older"], ordering: 1, metadata: { outlier: true } });
  synapse.add("$newer", { parents: ["$invite"], ordering: -2 });
  synapse.add("$join", { parents: ["$newer"], ordering: 5 });
  synapse.add("$refused", { parents: ["$join"], ordering: 6, metadata: { soft_failed: true } });
  synapse.add("$next", { parents: ["$refused", "$unfetched"], ordering: 7 });
  synapse.add("$outlier", { ordering: -4, group: 0 });
  synapse.add("$dummy", {
    parents: ["$outlier"],
    ordering: 8,
    pdu: { type: "org.matrix.dummy_event" },
  });
  synapse.add("$last", { parents: ["$dummy"], ordering: 9 });
  const { draft } = await synapse.convert();

  expect(historyOf(draft).join(" ")).toBe("$island $older $invite $newer $join $next $last");
  expect(draft.all("SELECT position, filled_to, frontier FROM gaps")).toEqual([
    { position: 9, filled_to: -1, frontier: '["$before-island"]' },
    { position: 10, filled_to: -3, frontier: '["$unfetched"]' },
    { position: 16, filled_to: 0, frontier: '["$outlier"]' },
  ]);
  expect(draft.all("SELECT event_id FROM events WHERE follows_gap")).toEqual([
    { event_id: "$join" },
    { event_id: "$last" },
  ]);
});

test("content that Synapse would redact on reading is gone, and other content stays", async () => {
  const synapse = new Synapse();
  function addRedaction(target: string, sender: string, made: Made = {}) {
    const pdu = { type: "m.room.redaction", sender, redacts: target, content: {} };
    synapse.add(`${target}-redaction`, { pdu, metadata: { recheck_redaction: true }, ...made });
    synapse.insert("redactions", `${target}-redaction`, target);
  }
  const reply = {
    content: { body: "", "m.relates_to": { rel_type: "m.thread", event_id: "$root" } },
  };
  for (const id of ["$own", "$moderated", "$forged", "$refused"]) synapse.add(id, { pdu: reply });
  addRedaction("$own", "@bob:far.test");
  addRedaction("$moderated", "@mod:near.test", { metadata: {} });
  addRedaction("$forged", "@mallory:other.test");
  addRedaction("$refused", "@bob:far.test", { isRejected: true });
  addRedaction("$absent", "@bob:far.test");
  synapse.add("$spam", { pdu: { sender: "@spammer:far.test" } });
  synapse.add("$ban", {
    pdu: { type: "m.room.member", state_key: "@spammer:far.test", content: {} },
  });
  synapse.add("$reformed", { pdu: { sender: "@spammer:far.test" }, ordering: 50 });
  synapse.insert("room_ban_redactions", ROOM, "@spammer:far.test", "$ban", 40);
  const { draft } = await synapse.convert();

  const idsIn = (tables: string) =>
    draft
      .all<Json>(`SELECT event_id FROM events JOIN ${tables} ORDER BY event_key`)
      .map((row) => row.event_id);
  expect(idsIn("event_json USING (event_key) WHERE json LIKE '%body%'")).toEqual([
    "$forged",
    "$refused",
    "$reformed",
  ]);
  expect(idsIn("relations USING (event_key)")).toEqual(["$forged", "$refused"]);
  expect(historyOf(draft).filter((id) => id.endsWith("-redaction"))).toEqual([
    "$own-redaction",
    "$moderated-redaction",
  ]);
  expect(draft.all("SELECT target_id, only_from FROM waiting_redactions")).toEqual([
    { target_id: "$absent", only_from: "far.test" },
  ]);
});

test("no statement reads a whole table for each row of another", async () => {
  const spy = vi.spyOn(Draft.prototype, "run");
  onTestFinished(() => spy.mockRestore());
  const synapse = new Synapse();
  growRoom(synapse, 1);
  const { draft } = await synapse.convert();

  const statements = new Set(spy.mock.calls.map(([sql]) => sql));
  const innerSteps = [...statements]
    .filter((sql) => /^\s*(INSERT|UPDATE|DELETE|WITH)/.test(sql))
    .flatMap((sql) => {
      const plan = draft.all<Json>(`EXPLAIN QUERY PLAN ${sql}`);
      const repeated = plan.filter(({ detail }) => detail.startsWith("CORRELATED"));
      return plan.filter(({ parent }) => repeated.some(({ id }) => id === parent));
    })
    .map(({ detail }) => detail)
    .filter((detail) => /^(SCAN|SEARCH)/.test(detail));
  expect(innerSteps).toContainEqual(expect.stringMatching(/^SEARCH nodes/));
  expect(innerSteps.filter((detail) => !/=\?|VIRTUAL TABLE/.test(detail))).toEqual([]);
});

/** A room with an old message, one of an hour ago, and perhaps a lifetime of its own. */
function withMessages(lifetime?: number): Synapse {
  const synapse = new Synapse();
  synapse.add("$policy", { pdu: { type: "m.room.retention", state_key: "" } });
  synapse.insert("current_state_events", ROOM, "m.room.retention", "", "$policy");
  synapse.insert("room_retention", ROOM, "$policy", lifetime ?? null);
  synapse.add("$old");
  synapse.add("$recent", { pdu: { origin_server_ts: Date.now() - 3_600_000 } });
  return synapse;
}

const DAILY = { enabled: true, default_policy: { max_lifetime: "1d" } };

const BOUNDS = { allowed_lifetime_min: "2d", allowed_lifetime_max: "30d" };

test.for([
  { policy: { ...DAILY, enabled: false }, own: 1000, kept: ["$old", "$recent"], days: [0, 0, 0] },
  { policy: DAILY, kept: ["$recent"], days: [0, 1, 1] },
  { policy: DAILY, own: 1000, kept: [], days: [0, 1, 1], isLaxer: true },
  { policy: DAILY, own: 30 * 86_400_000, kept: ["$recent"], days: [0, 1, 1] },
  { policy: { ...DAILY, ...BOUNDS }, own: 1000, kept: ["$recent"], days: [30, 2, 2] },
  { policy: { enabled: true }, own: 86_400_000, kept: ["$recent"], days: [0, 0, 1] },
  {
    policy: { enabled: true, ...BOUNDS },
    own: 60 * 86_400_000,
    kept: ["$recent"],
    days: [0, 0, 2],
    isLaxer: true,
  },
])(
  "only messages that Synapse hides as expired are erased: $kept stay, and the settings are $days",
  async ({ policy, own, kept, days, isLaxer }) => {
    const { draft, report } = await withMessages(own).convert({ retention: policy });

    expect([...report.restrictions]).toEqual(isLaxer ? ["retention"] : []);
    expect(historyOf(draft)).toEqual(["$policy", ...kept]);
    expect(draft.count("SELECT count(*) FROM event_json WHERE json LIKE '%body%'")).toBe(
      1 + kept.length,
    );
    const names = [
      "MESSAGE_RETENTION_DAYS",
      "ROOM_RETENTION_DEFAULT_DAYS",
      "ROOM_RETENTION_MIN_DAYS",
    ];
    expect(
      names.map((name) => draft.count("SELECT value FROM settings WHERE name = ?", name)),
    ).toEqual(days);
  },
);

test("odd numbers keep their text, and what cannot move is reported", async () => {
  const synapse = new Synapse();
  const content = { float: JSON.rawJSON("1.0"), huge: JSON.rawJSON("9223372036854775807") };
  synapse.add("$odd", { pdu: { content, depth: content.huge, unsigned: { age_ts: 1 } } });
  synapse.add("$bad", { pdu: { content: "text" } });
  synapse.add("$long", { pdu: { content: { body: "é".repeat(1_000_000) } } });
  synapse.insert("rooms", "!trial:far.test", "org.example.trial", 0);
  synapse.insert("events", "$trial", "!trial:far.test", 9, 1, 0, 1);
  const { draft, report } = await synapse.convert();

  const { json } = draft.get<Json>("SELECT json FROM event_json");
  expect(json).toContain('{"float":1.0,"huge":9223372036854775807}');
  expect(json).not.toContain("unsigned");
  expect(report.omissions.flatMap(({ examples }) => examples)).toEqual([
    "!trial:far.test",
    "$bad",
    "$long",
    "$trial",
  ]);
});

test("a room whose state Synapse lacks stops the import", async () => {
  const [partial, damaged] = [new Synapse(), new Synapse()];
  partial.insert("partial_state_rooms", ROOM);
  await expect(partial.convert()).rejects.toThrow(`Synapse has not finished joining ${ROOM}`);
  damaged.add("$lost", { group: 7 });
  await expect(damaged.convert()).rejects.toThrow("state group 7 is missing");
});
