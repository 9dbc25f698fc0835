// Snapshots' objects in R2. No key ends in a file's or a thumbnail's name, and no media folder
// begins as these do, so nothing that serves media can name one.
import { logFailure } from "../../platform/log.ts";
import type { Snapshot } from "../../platform/snapshots.ts";
import { unavailable } from "../../protocol/errors.ts";

const MANIFESTS = "snapshots/manifests/";
const PAGES = "snapshots/pages/";

const call = <Result>(operation: Promise<Result>): Promise<Result> =>
  operation.catch((error: unknown) => {
    logFailure("R2 failed", error);
    throw unavailable("R2 is unavailable for the moment. Try again");
  });

async function listUnder(bucket: R2Bucket, prefix: string): Promise<Snapshot[]> {
  const snapshots: Snapshot[] = [];
  let cursor: string | undefined;
  do {
    const page = await call(bucket.list({ prefix, cursor, include: ["customMetadata"] }));
    for (const { customMetadata } of page.objects) {
      if (customMetadata?.snapshot) snapshots.push(JSON.parse(customMetadata.snapshot) as Snapshot);
    }
    cursor = page.truncated ? page.cursor : undefined;
  } while (cursor);
  return snapshots.toSorted((one, other) => other.taken_at - one.taken_at);
}

/** The snapshots of every server that has used the bucket, the latest first. */
export const listAllSnapshots = (bucket: R2Bucket): Promise<Snapshot[]> =>
  listUnder(bucket, MANIFESTS);

/**
 * One server's snapshots. They go by its name, and not by its deployment, so that a server which is
 * restored elsewhere on the same bucket goes on to expire them.
 */
export class SnapshotBucket {
  readonly #bucket: R2Bucket;
  readonly #manifests: string;
  readonly #pages: string;

  constructor({ env, name }: { env: { MEDIA: R2Bucket }; name: string }) {
    this.#bucket = env.MEDIA;
    this.#manifests = `${MANIFESTS}${encodeURIComponent(name)}/`;
    this.#pages = `${PAGES}${encodeURIComponent(name)}/`;
  }

  /** The latest first. */
  list(): Promise<Snapshot[]> {
    return listUnder(this.#bucket, this.#manifests);
  }

  /** A snapshot exists from the moment that its manifest does. */
  async putManifest(snapshot: Snapshot, packed: Uint8Array): Promise<void> {
    const customMetadata = { snapshot: JSON.stringify(snapshot) };
    await call(this.#bucket.put(this.#manifests + snapshot.id, packed, { customMetadata }));
  }

  findManifest(id: string): Promise<Uint8Array | undefined> {
    return this.#find(this.#manifests + id);
  }

  deleteManifests(ids: readonly string[]): Promise<void> {
    return this.#delete(ids.map((id) => this.#manifests + id));
  }

  async hasPage(hash: string): Promise<boolean> {
    return (await call(this.#bucket.head(this.#pages + hash))) !== null;
  }

  async putPage(hash: string, packed: Uint8Array): Promise<void> {
    await call(this.#bucket.put(this.#pages + hash, packed));
  }

  findPage(hash: string): Promise<Uint8Array | undefined> {
    return this.#find(this.#pages + hash);
  }

  /** Some of the hashes after one, and the one to go on after if there are more. */
  async listPages(after: string): Promise<{ hashes: string[]; next: string | undefined }> {
    const prefix = this.#pages;
    const page = await call(this.#bucket.list({ prefix, startAfter: prefix + after }));
    const hashes = page.objects.map(({ key }) => key.slice(prefix.length));
    return { hashes, next: page.truncated ? (hashes.at(-1) ?? after) : undefined };
  }

  deletePages(hashes: readonly string[]): Promise<void> {
    return this.#delete(hashes.map((hash) => this.#pages + hash));
  }

  async #find(key: string): Promise<Uint8Array | undefined> {
    const object = await call(this.#bucket.get(key));
    return object ? await call(object.bytes()) : undefined;
  }

  async #delete(keys: string[]): Promise<void> {
    while (keys.length > 0) await call(this.#bucket.delete(keys.splice(0, 1000)));
  }
}
