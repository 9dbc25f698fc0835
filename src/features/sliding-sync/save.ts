// Where a connection is kept between requests: in the user's sync object or, while it is new and
// small, in its `pos`. A phone starts a connection for each pushed event and never continues it, so
// saving those would be wasted writes.
import { createHmac, type KeyObject, timingSafeEqual } from "node:crypto";
import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { SlidingToken } from "../../core/timeline/tokens.ts";
import { objectStub } from "../../platform/bindings.ts";
import { randomLetters } from "../../platform/random.ts";
import { tooLarge } from "../../protocol/errors.ts";
import type { SavedConnection } from "../../store/sync/sliding-connections.ts";
import { unknownPosition } from "./connection.ts";
import type { SlidingRequest } from "./request.ts";

/** The largest connection that is saved. A client with a larger one must start again. */
const CONNECTION_BYTES = 1_000_000;
/** The largest connection that a `pos` carries, before and after it is compressed. */
const CARRIED_BYTES = { plain: 4000, compressed: 700 };
const SEAL_BYTES = 16;

interface Owner extends Pick<SlidingRequest, "server" | "viewer"> {
  connectionId: string;
}

/** How a `pos` leads to its connection. */
export type Whereabouts = Pick<SlidingToken, "versions" | "carried">;

/** Exporting a key takes longer than sealing with it. */
const exported = new WeakMap<KeyObject, Buffer>();

function bytesOf(key: KeyObject): Buffer {
  const bytes = exported.get(key) ?? key.export({ format: "der", type: "pkcs8" });
  exported.set(key, bytes);
  return bytes;
}

/** A connection says which left rooms a client may be sent, so a client must not be able to edit it. */
const sealOf = ({ server, viewer, connectionId }: Owner, compressed: Buffer): Buffer =>
  createHmac("sha256", bytesOf(server.signingKey.privateKey))
    .update(JSON.stringify([server.epoch, viewer.deviceKey, connectionId]))
    .update(compressed)
    .digest()
    .subarray(0, SEAL_BYTES);

/** Puts a new connection in its `pos`, or returns undefined if it is too large for that. */
export function carryConnection(owner: Owner, sent: string): Whereabouts | undefined {
  const compressed = sent.length <= CARRIED_BYTES.plain && deflateRawSync(sent);
  if (!compressed || compressed.length > CARRIED_BYTES.compressed) return undefined;
  const sealed = Buffer.concat([sealOf(owner, compressed), compressed]);
  return { versions: [], carried: sealed.toString("base64url") };
}

/** Takes a connection out of its `pos`, unless it was altered or is another's. */
export function openCarried(owner: Owner, carried: string): string | undefined {
  const sealed = Buffer.from(carried, "base64url");
  const compressed = sealed.subarray(SEAL_BYTES);
  const isGenuine =
    compressed.length > 0 &&
    timingSafeEqual(sealed.subarray(0, SEAL_BYTES), sealOf(owner, compressed));
  return isGenuine ? inflateRawSync(compressed).toString() : undefined;
}

/** Finds the best of the saved versions that a `pos` names. A handoff may have brought it. */
export async function findConnection(
  { server, viewer, connectionId }: Owner,
  versions: readonly string[],
  handedOff: SavedConnection | undefined,
): Promise<SavedConnection | undefined> {
  if (versions.length === 0) return undefined;
  if (handedOff?.version === versions[0]) return handedOff;
  const object = objectStub(server, "USER_SYNCS", viewer.userId);
  return object.findConnection(viewer.deviceKey, { connectionId, versions });
}

/** Saves a connection, unless it equals `base`, the saved version that the request began from. */
export async function saveConnection(
  { server, viewer, connectionId }: Owner,
  { sent, base }: { sent: string; base: SavedConnection | undefined },
): Promise<Whereabouts> {
  if (sent === base?.sent) return { versions: [base.version], carried: undefined };
  if (Buffer.byteLength(sent) > CONNECTION_BYTES) {
    throw base ? unknownPosition() : tooLarge("That request asks for too much state");
  }
  const version = randomLetters(10);
  await objectStub(server, "USER_SYNCS", viewer.userId).saveConnection(viewer.deviceKey, {
    connectionId,
    base: base?.version,
    version,
    sent,
  });
  return { versions: [version], carried: undefined };
}
