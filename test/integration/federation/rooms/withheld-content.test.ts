import { expect, test } from "vitest";
import { ok, path, useServer } from "../../../support/index.ts";
import { idsOf, scrollBack, useScenes } from "./scene.ts";

const server = useServer({ federate: true });
const { joined } = useScenes(server);

const emptied = ({ pdu }) => ({ ...pdu, content: {} });

test.each(["1", "12"])(
  "a whole copy fills in a redacted message, in version %s",
  async (version) => {
    const { alice, room, push, read } = await joined({ version });
    const root = room.say("Root");
    const content = {
      body: "Whole",
      url: "mxc://example.org/file",
      "m.relates_to": { rel_type: "m.thread", event_id: root.id },
    };
    const reply = room.add({ content });
    await push(root, emptied(reply));
    await push({ ...reply.pdu, content: { body: "Forged" } });
    expect((await ok(read(reply))).content).toEqual({});

    expect((await push(reply))[reply.id]).toEqual({});
    await push(emptied(reply));
    expect((await ok(read(reply))).content).toEqual(content);
    expect(idsOf(await scrollBack(alice, room.id)).slice(-2)).toEqual([root.id, reply.id]);
    const thread = await ok(
      alice.get(path`/_matrix/client/v1/rooms/${room.id}/relations/${root.id}`),
    );
    const files = await alice.messages(room.id, { filter: JSON.stringify({ contains_url: true }) });
    expect([idsOf(thread.chunk), idsOf(files.chunk)]).toEqual([[reply.id], [reply.id]]);
  },
);

test("another event with the same ID fills in nothing", async () => {
  const { room, push, read } = await joined({ version: "1" });
  const first = room.say("First");
  await push(emptied(first));
  await push(room.forge({ content: { body: "Second" }, fields: { event_id: first.id } }));
  expect((await ok(read(first))).content).toEqual({});
});

test("a whole copy does not undo a redaction", async () => {
  const { room, push, read } = await joined();
  const message = room.say("Regretted");
  await push(message, room.add({ type: "m.room.redaction", content: { redacts: message.id } }));
  expect((await push(message))[message.id]).toEqual({});
  expect((await ok(read(message))).content).toEqual({});
});

test("a whole copy does not bring back what retention has passed", async () => {
  const { room, push, read } = await joined();
  const message = room.say("Old");
  await push(emptied(message));
  await server.query("UPDATE retention SET expired_to = (SELECT max(event_key) FROM events)");
  await push(message);
  expect((await ok(read(message))).content).toEqual({});
});
