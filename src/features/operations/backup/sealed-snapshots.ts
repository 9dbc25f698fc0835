// What a backup token reads: a snapshot, encrypted piece by piece to the token's age recipients.
// Not even a page's hash goes in the clear, since it would let a weak secret on the page be guessed.
import { createHash } from "node:crypto";
import type { Encrypter } from "age-encryption";
import type { Requester } from "../../../core/requester/authenticate.ts";
import type { Server } from "../../../core/server/server.ts";
import { BACKUP_LIMITS } from "../../../platform/limits/backup.ts";
import {
  type PagePlace,
  type RowsPage,
  SEALED_MANIFEST,
  sealedName,
  type SealedPages,
} from "../../../platform/snapshots.ts";
import { invalidParam, notFound } from "../../../protocol/errors.ts";
import { findRecipients } from "../../../store/auth/scoped-tokens.ts";
import { findFile, ORIGINAL, type StoredFile } from "../../../store/media/media-bucket.ts";
import { SnapshotBucket } from "../../../store/operations/snapshot-bucket.ts";
import { SEGMENTS_PREFIX } from "../../../store/segments/objects.ts";
import { pack } from "./record-writer.ts";
import { filesIn } from "./rows.ts";
import { logDownload, noSuchSnapshot } from "./snapshot-actions.ts";
import { findManifest, openPage, readIndex } from "./snapshot-pages.ts";

const PAGES_PER_REPLY = 50;

/** Throws unless it can encrypt to them all. The library is loaded late, since few isolates need it. */
export async function encrypterFor(recipients: readonly string[]): Promise<Encrypter> {
  const encrypter = new (await import("age-encryption")).Encrypter();
  try {
    for (const recipient of recipients) encrypter.addRecipient(recipient);
    await encrypter.encrypt("");
  } catch {
    // The library's error may quote a secret key that was given by mistake.
    throw invalidParam("Each recipient must be an age recipient, which starts with age1");
  }
  return encrypter;
}

async function encrypterOf({ db }: Server, { tokenHash }: Requester): Promise<Encrypter> {
  const recipients = await db.run(findRecipients(tokenHash));
  if (!recipients) throw invalidParam("Only a backup token has recipients to encrypt to");
  return encrypterFor(recipients);
}

/** Some of a snapshot's pages from a place on. The manifest and each index come before the pages that they list. */
export async function sealPages(
  server: Server,
  requester: Requester,
  { id, index, entry: first }: PagePlace & { id: string },
): Promise<SealedPages> {
  const encrypter = await encrypterOf(server, requester);
  const bucket = new SnapshotBucket(server);
  const manifest = await findManifest(bucket, id);
  const indexHash = manifest?.indexes[index];
  if (!manifest || !indexHash) throw noSuchSnapshot();
  const entries = await readIndex(bucket, indexHash);

  const reply: SealedPages = { pieces: [], files: [] };
  const seal = async (name: string, packed: Uint8Array): Promise<void> => {
    const sealed = Buffer.from(await encrypter.encrypt(packed)).toString("base64");
    reply.pieces.push({ name, sealed });
  };
  if (index === 0 && first === 0) {
    await logDownload(server, requester, id);
    await seal(SEALED_MANIFEST, await pack(JSON.stringify(manifest)));
  }
  if (first === 0) await seal(sealedName(index), await pack(JSON.stringify(entries)));
  let [entry, bytes] = [first, 0];
  for (const { hash, table } of entries.slice(first, first + PAGES_PER_REPLY)) {
    const { page, packed } = await openPage<RowsPage>(bucket, hash);
    await seal(sealedName(index, entry++), packed);
    const shape = manifest.tables.find(({ name }) => name === table);
    for (const { folder, md5 } of shape ? filesIn(shape, page.rows) : [])
      reply.files.push({ folder, md5 });
    if ((bytes += packed.length) >= BACKUP_LIMITS.pageBytes) break;
  }
  if (entry < entries.length) reply.next = { index, entry };
  else if (index + 1 < manifest.indexes.length) reply.next = { index: index + 1, entry: 0 };
  return reply;
}

/** A segment is checked against its `md5` here, since the caller cannot read it. */
export async function sealFile(
  server: Server,
  requester: Requester,
  { folder, md5 }: SealedPages["files"][number],
): Promise<StoredFile> {
  const encrypter = await encrypterOf(server, requester);
  const file = await findFile(server.env.MEDIA, folder, ORIGINAL);
  if (!file) throw notFound("The file is missing from storage");
  let { body } = file;
  if (md5 !== undefined && folder.startsWith(SEGMENTS_PREFIX)) {
    const bytes = await new Response(body).bytes();
    if (createHash("md5").update(bytes).digest("hex") !== md5)
      throw notFound("The segment is damaged");
    body = new Blob([bytes]).stream();
  }
  const sealed = await encrypter.encrypt(body);
  const size = sealed.size(file.size);
  return { body: sealed.pipeThrough(new FixedLengthStream(size)), size };
}
