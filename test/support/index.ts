// The harness for integration tests. docs/testing.md is its manual.
export { type Client, type Json, ok, path, type Reply } from "./client.ts";
export { type Server, startServer, useServer } from "./server.ts";
export type { User } from "./user.ts";
