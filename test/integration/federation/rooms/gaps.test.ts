import { describe, expect, test } from "vitest";
import {
  type Json,
  ok,
  path,
  type PeerEvent,
  refuse,
  slow,
  startPeer,
  type User,
  useServer,
} from "../../../support/index.ts";
import { connect, oneList } from "../../sliding-sync/connection.ts";
import { bodiesOf, idsOf, numbered, scrollBack, useScenes } from "./scene.ts";

const server = useServer({ federate: true });
const { host, joined } = useScenes(server);

type Scene = Awaited<ReturnType<typeof host>>;

/** Leaves a gap of these messages, which `opener` follows, and then the message "After". */
async function miss({ peer, room, push }: Scene, bodies: string[], opener: object = {}) {
  for (const body of bodies) room.say(body);
  const first = room.say("Opener", opener);
  const undo = peer.on("POST", "/v1/get_missing_events/:roomId", () => ({ events: [first.pdu] }));
  await push(room.say("After"));
  undo();
  return first;
}

/** Every page from a token to the end of the room. */
async function readOn(user: User, roomId: string, start: string | undefined, params = {}) {
  const pages: Json[] = [];
  for (let from = start; from || pages.length === 0; from = pages.at(-1).end)
    pages.push(await user.messages(roomId, { dir: "f", from, limit: 100, ...params }));
  return pages;
}

const bodiesIn = (pages: Json[]) => bodiesOf(pages.flatMap(({ chunk }) => chunk));

const contextOf = ({ alice, room }: Scene, { id }: PeerEvent, limit: number) =>
  ok(alice.get(path`/rooms/${room.id}/context/${id}`, { limit }));

describe("a gap is not hidden by dropping the event after it", () => {
  const filters: [string, (sender: string, other: string) => object][] = [
    ["types", () => ({ types: ["m.room.message"] })],
    ["not_types", () => ({ not_types: ["org.example.*"] })],
    ["not_senders", (sender) => ({ not_senders: [sender] })],
    ["senders", (_, other) => ({ senders: [other] })],
    ["contains_url", () => ({ contains_url: false })],
  ];

  test.each(filters)("with %s, in a sync or a page", async (_, filterFor) => {
    const scene = await joined();
    const { alice, room, member, watch } = scene;
    const sender = await member("bob");
    const filter = filterFor(sender, room.user);
    const start = (await alice.messages(room.id, { limit: 0 })).start;
    const news = await watch();
    const content = { body: "Opener", url: "mxc://localhost/file" };
    await miss(scene, ["One", "Two"], { type: "org.example.note", sender, content });

    const synced = await news({ filter: { room: { rooms: [room.id], timeline: filter } } });
    const { timeline } = synced.join[room.id];
    expect([timeline.limited, bodiesOf(timeline.events)]).toEqual([true, ["After"]]);
    const params = { filter: JSON.stringify(filter), from: timeline.prev_batch, to: start };
    expect(bodiesOf((await alice.messages(room.id, params)).chunk)).toEqual(["Two", "One"]);
  });

  test("with a filter, in a page that goes forwards", async () => {
    const scene = await joined();
    const { alice, room } = scene;
    const { start } = await alice.messages(room.id, { limit: 0 });
    await miss(scene, ["One", "Two"], { type: "org.example.note" });
    const filter = JSON.stringify({ types: ["m.room.message"] });
    expect(bodiesIn(await readOn(alice, room.id, start, { filter }))).toEqual([
      "One",
      "Two",
      "After",
    ]);
  });

  test("as an ignored user's, in either sync", async () => {
    const scene = await joined();
    const { alice, room, member, watch } = scene;
    const sender = await member("bob");
    const ignoring = path`/user/${alice.userId}/account_data/m.ignored_user_list`;
    await ok(alice.put(ignoring, { ignored_users: { [sender]: {} } }));
    const [news, connection] = [await watch(), await connect(alice, oneList())];
    await miss(scene, ["One"], { sender });

    const { timeline } = (await news()).join[room.id];
    const sliding = (await connection.sync()).rooms[room.id];
    expect([timeline.limited, bodiesOf(timeline.events)]).toEqual([true, ["After"]]);
    expect([sliding.limited, bodiesOf(sliding.timeline)]).toEqual([true, ["After"]]);
  });
});

describe("reading on from a message before a gap", () => {
  async function linked(missed: string[]) {
    const scene = await joined();
    const link = scene.room.say("Linked");
    await scene.push(link);
    return { ...scene, link, opener: await miss(scene, missed) };
  }

  test("its context has what was missed", async () => {
    const scene = await linked(["One", "Two"]);
    const { events_after } = await contextOf(scene, scene.link, 10);
    expect(bodiesOf(events_after)).toEqual(["One", "Two", "Opener", "After"]);
  });

  test("so has the context of the message after the gap", async () => {
    const scene = await linked(["One", "Two"]);
    const { events_before } = await contextOf(scene, scene.opener, 6);
    expect(bodiesOf(events_before)).toEqual(["Two", "One", "Linked"]);
  });

  test("a context that stops short of the gap asks no server", async () => {
    const scene = await linked(["One"]);
    await contextOf(scene, scene.link, 0);
    expect(scene.peer.requestsTo("/v1/backfill/:roomId")).toEqual([]);
  });

  test("a gap too wide for one request is read whole and in order", slow, async () => {
    const missed = numbered("Missed", 320);
    const scene = await linked(missed);
    const { end } = await contextOf(scene, scene.link, 0);
    const pages = await readOn(scene.alice, scene.room.id, end);
    expect(pages[0].chunk).toEqual([]);
    expect(pages[0].end).not.toBe(end);
    expect(bodiesIn(pages)).toEqual([...missed, "Opener", "After"]);
  });

  test("a gap that nobody will fill is stepped over, and filled on a later reading", async () => {
    const scene = await linked(["One"]);
    const { alice, peer, room } = scene;
    const { end } = await contextOf(scene, scene.link, 0);
    const undo = peer.on("GET", "/v1/backfill/:roomId", () => refuse(404, "M_NOT_FOUND"));
    expect(bodiesIn(await readOn(alice, room.id, end))).toEqual(["Opener", "After"]);
    undo();
    expect(bodiesIn(await readOn(alice, room.id, end))).toEqual(["One", "Opener", "After"]);
  });

  test("a search result's context leads into the gap", async () => {
    const { alice, room } = await linked(["One"]);
    const room_events = { search_term: "linked", filter: { rooms: [room.id] }, event_context: {} };
    const reply = await ok(alice.post("/search", { search_categories: { room_events } }));
    const [{ context }] = reply.search_categories.room_events.results;
    const rest = await readOn(alice, room.id, context.end);
    expect([...bodiesOf(context.events_after), ...bodiesIn(rest)]).toEqual([
      "One",
      "Opener",
      "After",
    ]);
  });
});

test("reading from the start of a room begins before the join", async () => {
  const { alice, room, join } = await host();
  room.say("Old");
  await join();
  const pages = await readOn(alice, room.id, undefined);
  expect(idsOf(pages.flatMap(({ chunk }) => chunk))).toEqual(
    idsOf(room.history(idsOf(room.tips)).toReversed()),
  );
});

test("a gap is filled by the server that left it, however few members that has", async () => {
  const scene = await joined();
  const { alice, peer, room, push } = scene;
  const others = await Promise.all([startPeer(), startPeer(), startPeer()]);
  for (const other of others)
    await push(room.setMembership(other.userId("carol"), "join", { key: other.key }));
  const small = others[2]!;
  small.rooms.set(room.id, room);
  peer.on("GET", "/v1/backfill/:roomId", () => refuse(404, "M_NOT_FOUND"));
  await miss(scene, ["One"], {
    sender: small.userId("carol"),
    key: small.key,
  });
  expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["One", "Opener", "After"]);
});

describe("an event that backfill could not verify", () => {
  const unsigned = ({ pdu }: PeerEvent) => ({ ...pdu, signatures: {} });

  /** Alice has read a history in which the peer spoiled some events. */
  async function spoiled() {
    const scene = await host();
    const { alice, peer, room, join } = scene;
    const sender = peer.userId("bob");
    room.say("First");
    const bad = [room.setMembership(sender, "join")];
    room.say("Second");
    bad.push(room.say("Third", { sender }), room.say("Fourth", { sender }));
    room.setMembership(sender, "leave");
    room.say("Last");
    await join();
    const mend = peer.on("GET", "/v1/backfill/:roomId", ({ query }) => ({
      pdus: room
        .history(query.getAll("v"))
        .map((event) => (bad.includes(event) ? unsigned(event) : event.pdu)),
    }));
    const requests = () => peer.requestsTo("/v1/backfill/:roomId").length;
    expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["First", "Second", "Last"]);
    expect(requests()).toBe(1);
    return { ...scene, mend, requests };
  }
  const ALL = ["First", "Second", "Third", "Fourth", "Last"];

  test("takes its place when history is next read backwards, and does not reach a sync as new", async () => {
    const { alice, room, mend, watch, requests } = await spoiled();
    const news = await watch();
    mend();
    expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(ALL);
    expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(ALL);
    expect([await news(), requests()]).toEqual([{}, 2]);
  });

  test("takes its place when history is next read forwards", async () => {
    const { alice, room, mend } = await spoiled();
    mend();
    expect(bodiesIn(await readOn(alice, room.id, undefined, { limit: 3 }))).toEqual(ALL);
  });

  test("blocks no history where it begins a page, and the state before it is refused", async () => {
    const { alice, peer, room, join } = await host();
    const [old, bad, recent] = ["Old", "Bad", "Recent"].map((body) => room.say(body));
    await join();
    peer.on("GET", "/v1/backfill/:roomId", ({ query }) =>
      query.get("v") === old!.id ? undefined : { pdus: [recent!.pdu, unsigned(bad!)] },
    );
    peer.on("GET", "/v1/event/:eventId", ({ params }) =>
      params.eventId === bad!.id ? { pdus: [unsigned(bad!)] } : undefined,
    );
    peer.on("GET", "/v1/state_ids/:roomId", ({ query }) =>
      query.get("event_id") === old!.id ? refuse(404, "M_NOT_FOUND") : undefined,
    );
    expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["Old", "Recent"]);
  });

  test("is left alone for a while after another failure", async () => {
    const { alice, room, mend, requests } = await spoiled();
    const before = Date.now();
    await scrollBack(alice, room.id);
    const postponed = "SELECT 1 FROM unverified_events WHERE retry_at >= ?";
    expect(await server.query(postponed, before + 15_000)).toHaveLength(2);
    mend();
    await server.query("UPDATE unverified_events SET retry_at = ?", Date.now() + 3_600_000);
    expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(["First", "Second", "Last"]);
    expect(requests()).toBe(2);
    await server.query("UPDATE unverified_events SET retry_at = 0");
    expect(bodiesOf(await scrollBack(alice, room.id))).toEqual(ALL);
  });
});
