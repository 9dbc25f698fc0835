import { expect, test } from "vitest";
import { startPeer, useServer } from "../../../support/index.ts";

const server = useServer({ federate: true });

test("a message reaches a peer", async () => {
  const peer = await startPeer();
  const alice = await server.register("alice");
  const roomId = await alice.createRoom({ preset: "public_chat" });
  await peer.join(server, roomId, peer.userId("bob"));
  const id = await alice.send(roomId, "Hello");
  await peer.untilEvent(id);
  expect(peer.pdus).toHaveLength(1);
});
