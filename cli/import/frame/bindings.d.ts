// The names that the server's store takes from the Workers runtime, so that an import can use its queries.
type D1Database = import("@cloudflare/workers-types/index.ts").D1Database;
type D1PreparedStatement = import("@cloudflare/workers-types/index.ts").D1PreparedStatement;
type D1Result = import("@cloudflare/workers-types/index.ts").D1Result;
type R2Bucket = import("@cloudflare/workers-types/index.ts").R2Bucket;
type SqlStorage = import("@cloudflare/workers-types/index.ts").SqlStorage;
type DurableObjectStorage = import("@cloudflare/workers-types/index.ts").DurableObjectStorage;
declare const scheduler: { wait(milliseconds: number): Promise<void> };
type SqlStorageValue = import("@cloudflare/workers-types/index.ts").SqlStorageValue;
