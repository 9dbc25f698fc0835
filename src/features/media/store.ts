/**
 * Stores a file's bytes in R2 and its rows in D1, which share no transaction. An R2 folder is
 * therefore recorded as "loose" before anything is written to it, so that a sweep can remove it,
 * and becomes content in the batch that gives it a media ID. A folder's name has a random part, so
 * that emptying one can never harm another upload of the same bytes.
 */
import type { Server } from "../../core/server/server.ts";
import { randomToken } from "../../platform/random.ts";
import { unavailable } from "../../protocol/errors.ts";
import { violates } from "../../store/database/database.ts";
import type { Query } from "../../store/database/sql.ts";
import { findFile, ORIGINAL, putOriginal } from "../../store/media/media-bucket.ts";
import {
  adoptFolder,
  deleteLooseFolder,
  guardContent,
  hasContent,
  insertLooseFolder,
} from "../../store/media/media-content.ts";
import { type Incoming, receive, type Received } from "./receive.ts";
import { discardFolder } from "./remove.ts";

/** A query that gives stored content its media ID, or fails the batch with a guard. */
type Link = (content: Pick<Received, "sha256" | "size">) => Query<unknown>;

/** Stores a file, unless its bytes are already here, and says whether `link` was committed. */
export async function storeFile(
  server: Server,
  incoming: Incoming,
  link: Link,
): Promise<{ linked: boolean; size: number }> {
  const { db, env } = server;
  const staging = `incoming/${randomToken(12)}`;
  const loose = new Set<string>();
  try {
    const received = await receive(server, incoming, () => {
      loose.add(staging);
      return staging;
    });
    const { sha256, size } = received;
    const folder = `content/${sha256}/${randomToken(9)}`;
    loose.add(folder);
    const [known] = await db.batch([hasContent(sha256), insertLooseFolder(folder, Date.now())]);

    if (known) {
      const shared = db.batch([guardContent(sha256), link(received), deleteLooseFolder(folder)]);
      if (await unlessStale(shared)) {
        loose.delete(folder);
        return { linked: true, size };
      }
      // Either the link was refused, or the other copy has just been deleted.
      if (await db.run(hasContent(sha256))) return { linked: false, size };
    }

    const range = { offset: 0, length: size };
    const bytes = received.bytes ?? (await findFile(env.MEDIA, staging, ORIGINAL, range))?.body;
    if (!bytes) throw unavailable("The file took too long to arrive. Try again");
    await putOriginal(server, folder, bytes);
    const committed = await unlessStale(
      db.batch({ adopted: adoptFolder({ ...received, folder }), linked: link(received) }),
    );
    if (committed?.adopted) loose.delete(folder);
    return { linked: committed !== undefined, size };
  } finally {
    await Promise.all([...loose].map((folder) => discardFolder(server, folder)));
  }
}

const unlessStale = <Result>(batch: Promise<Result>): Promise<Result | undefined> =>
  batch.catch((error: unknown) => {
    if (violates(error, "stale")) return undefined;
    throw error;
  });
