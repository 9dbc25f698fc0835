// The harness for integration tests. docs/contributing/testing.md is its manual.
export { type Client, type Json, ok, path, type Reply } from "./client.ts";
export { notified } from "./meter.ts";
export { refuse } from "./peer/listener.ts";
export { type Peer, startPeer, startPeerAtAddress } from "./peer/peer.ts";
export type { PeerEvent, PeerRoom } from "./peer/room.ts";
export { cutLink, type Server, startServer, useServer } from "./server.ts";
export { useSharedServer } from "./shared-server.ts";
export { slow } from "./slow.ts";
export type { User } from "./user.ts";
