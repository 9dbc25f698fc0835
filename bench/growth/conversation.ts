import assert from "node:assert/strict";
import type { Client } from "../client.ts";
import type { Side } from "./compare.ts";
import type { Deployment } from "./deployment.ts";

const PAGE = 50;
const LAZY = { lazy_load_members: true };
const SYNC_FILTER = JSON.stringify({ room: { state: LAZY } });

interface Scene {
  deployment: Deployment;
  room: string;
  pair: [Client, Client];
  /** Sends a message, and returns once the work that follows its reply is over. */
  delivering?: (send: () => Promise<string>) => Promise<string>;
}

/** Two members take turns to send and to sync, while one pages back through the room, over and over. */
export async function conversation(scene: Scene): Promise<Side["round"]> {
  const { deployment, room, pair, delivering = (send) => send() } = scene;
  const [reader] = pair;
  const tokens = new Map<Client, string>();
  for (const client of pair)
    tokens.set(client, (await client.sync({ filter: SYNC_FILTER })).next_batch);
  const history = { dir: "b", limit: String(PAGE), filter: JSON.stringify(LAZY) };
  let from: string | undefined;
  let turn = 0;

  return async (probe) => {
    const [speaker, listener] = turn++ % 2 === 0 ? pair : ([pair[1], pair[0]] as const);
    await deployment.evict(room);
    await delivering(() => probe("Send, to a room that was asleep", () => speaker.send(room)));
    const sent = await delivering(() => probe("Send", () => speaker.send(room)));

    const query = { since: tokens.get(listener) ?? "", filter: SYNC_FILTER };
    const reply = await probe("Incremental sync", () => listener.sync(query));
    assert.equal(reply.rooms?.join?.[room]?.timeline?.events.at(-1)?.event_id, sent);
    tokens.set(listener, reply.next_batch);

    const page = await probe(`A page of ${PAGE} messages`, () =>
      reader.messages(room, { ...history, ...(from && { from }) }),
    );
    const isFull = page.chunk.filter(({ type }) => type === "m.room.message").length === PAGE;
    assert.ok(isFull || from, "The latest page is short");
    from = isFull ? page.end : undefined;
  };
}
