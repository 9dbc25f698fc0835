import { expect, test } from "vitest";
import { moveEverything, TINY_TARGET } from "../../support/history.ts";
import { type Json, ok, path, slow, type User, useServer } from "../../support/index.ts";
import { redact } from "../receipts/reading.ts";
import { copyMessages } from "./stores.ts";

const server = useServer({ vars: TINY_TARGET });

const annotation = (event_id: string, key = "+") => ({
  "m.relates_to": { rel_type: "m.annotation", event_id, key },
});

const inThread = (event_id: string) => ({
  msgtype: "m.text",
  body: "Reply",
  "m.relates_to": { rel_type: "m.thread", event_id },
});

async function childrenOf(user: User, roomId: string, rest: string, query: object) {
  const ids: string[] = [];
  let from: string | undefined;
  do {
    const url = "/_matrix/client/v1" + path`/rooms/${roomId}/relations/` + rest;
    const page = await ok(user.get(url, { ...query, ...(from && { from }) }));
    ids.push(...page.chunk.map(({ event_id }: Json) => event_id));
    from = page.next_batch;
  } while (from);
  return ids;
}

const hasRow = async (id: string) =>
  (await server.query("SELECT 1 FROM events WHERE event_id = ?", id)).length > 0;

test("a reaction leaves no stub, and is still listed, followed and not repeated", async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  const react = (id: string, key?: string) => alice.send(roomId, annotation(id, key), "m.reaction");
  const root = await alice.send(roomId, "Root");
  const first = await react(root);
  const reply = await alice.send(roomId, inThread(root));
  const [ofReply, second] = [await react(reply), await react(root, "-")];
  await alice.send(roomId, "Latest");
  await moveEverything(server);
  expect(await Promise.all([first, second, ofReply].map(hasRow))).toEqual([false, false, true]);

  const list = (rest = "", query = {}) =>
    childrenOf(alice, roomId, encodeURIComponent(root) + rest, { dir: "f", limit: 2, ...query });
  expect(await list()).toEqual([first, reply, second]);
  expect(await list("/m.annotation/m.reaction", { dir: "b", limit: 1 })).toEqual([second, first]);
  expect(await list("/m.annotation/m.other")).toEqual([]);
  expect(await list("/m.thread")).toEqual([reply]);
  expect(
    await alice.put(path`/rooms/${roomId}/send/m.reaction/again`, annotation(root)),
  ).toBeRefused(400, "M_DUPLICATE_ANNOTATION");

  const nested = await react(first);
  await redact(alice, roomId, second);
  await moveEverything(server);
  expect(await list("", { recurse: true })).toEqual([first, reply, ofReply, nested]);
});

test("every moved reaction is listed when there are too many to sort", slow, async () => {
  const alice = await server.register("alice");
  const roomId = await alice.createRoom();
  const root = await alice.send(roomId, "Root");
  const model = await alice.send(roomId, annotation(root), "m.reaction");
  await copyMessages(server, [model], 1600);
  await server.query(
    `INSERT INTO relations SELECT event_key, room_key, ?1, 'm.annotation', position, 0, sender, event_key, NULL
     FROM events WHERE event_key > (SELECT event_key FROM events WHERE event_id = ?2)`,
    root,
    model,
  );
  await alice.send(roomId, inThread(root));
  await alice.send(roomId, "Latest");
  const lists = async () => [
    await childrenOf(alice, roomId, encodeURIComponent(root), { limit: 1000, recurse: true }),
    await childrenOf(alice, roomId, `${encodeURIComponent(root)}/m.annotation`, {
      limit: 1000,
      dir: "f",
    }),
  ];
  const before = await lists();
  expect(before.map(({ length }) => length)).toEqual([1602, 1601]);
  await moveEverything(server);
  expect(await hasRow(model)).toBe(false);
  expect(await lists()).toEqual(before);
});
