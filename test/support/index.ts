// The harness for integration tests. docs/testing.md is its manual.
export { type Client, type Json, ok, path, type Reply } from "./client.ts";
export { type Received, refuse } from "./peer/listener.ts";
export { type Peer, startPeer, usePeer } from "./peer/peer.ts";
export type { PeerEvent, PeerRoom } from "./peer/room.ts";
export { cutLink, type Server, startServer, useServer } from "./server.ts";
export type { User } from "./user.ts";
