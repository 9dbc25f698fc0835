// Uploads keep their IDs. Thumbnails are made again, and other servers' files are fetched again.
import { MEDIA_LIMITS, MEGABYTE } from "../../../src/platform/limits/media.ts";
import { randomToken } from "../../../src/platform/random.ts";
import { SETTINGS } from "../../../src/platform/settings.ts";
import { isMediaId, parseContentType } from "../../../src/protocol/media.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { rowCount, tally, tallyCount } from "./counting.ts";
import { examine, type MediaFile, MediaStore } from "./media-store.ts";

const [UPLOADS, QUARANTINES] = ["uploads", "quarantines of other servers' files"];

/** The rest are the images of URL previews, which are a cache. */
const UPLOADED = "local_media_repository WHERE url_cache IS NULL";
const QUARANTINED = "remote_media_cache WHERE quarantined_by IS NOT NULL";

interface UploadRow {
  media_id: string;
  media_type: string | null;
  /** Null while the ID waits for its upload. */
  media_length: number | null;
  created_ts: number | null;
  last_access_ts: number | null;
  upload_name: string | null;
  user_id: string | null;
  quarantined_by: string | null;
  safe_from_quarantine: number;
  authenticated?: number;
  sha256?: string | null;
}

/** Adds a file unless the same bytes are there already, and returns their hash. A check reads no file. */
async function addContent({ draft }: Import, row: UploadRow, file: MediaFile): Promise<string> {
  const { sha256, imageType } = draft.isTrial
    ? { sha256: row.sha256 ?? row.media_id, imageType: null }
    : await examine(file);
  if (draft.get("SELECT 1 FROM media_content WHERE sha256 = ?", sha256)) return sha256;
  const folder = `content/${sha256}/${randomToken(9)}`;
  await draft.addFile(folder, file);
  draft.insert("media_content", { sha256, folder, size: file.size, image_type: imageType });
  return sha256;
}

function reportMissing({ report }: Import, store: MediaStore, mediaId: string): void {
  if (store.hasDistantProvider) {
    throw new Error(
      `The upload ${mediaId} is not in ${store.name}, and an import cannot read media_storage_providers. Copy their files into that folder. To go without those that are still missing, take that option out of a copy of the configuration`,
    );
  }
  const reason = `their files are missing from ${store.name}. Put them back from a backup first, if there is one`;
  report.leaveOut(UPLOADS, reason, mediaId);
}

/** The columns that an ID has once its file has arrived. */
const labelOf = ({ media_type, upload_name }: UploadRow): Record<string, string | null> => ({
  content_type: parseContentType(media_type, MEDIA_LIMITS.contentTypeLength),
  file_name: upload_name?.slice(0, MEDIA_LIMITS.fileNameBytes).toWellFormed() || null,
});

async function addUpload(run: Import, store: MediaStore, row: UploadRow): Promise<void> {
  const { config, draft, report } = run;
  const { media_id, quarantined_by } = row;
  const userKey = draft.userKey(row.user_id ?? "");
  if (!isMediaId(media_id) || !userKey)
    return report.leaveOut(UPLOADS, "they have no valid ID or no uploader", media_id);
  const isPending = row.media_length === null;
  const file = isPending ? undefined : store.find(media_id);
  if (!file && !isPending) return reportMissing(run, store, media_id);
  if (file && file.size !== row.media_length)
    report.note(
      `Some files in ${store.name} are not of the size that was uploaded. They move as they are.`,
    );
  const id = {
    origin: config.serverName,
    media_id,
    sha256: file && (await addContent(run, row, file)),
  };
  draft.insert("media", {
    ...id,
    ...(file && labelOf(row)),
    user_key: userKey,
    created_at: row.created_ts ?? 0,
    used_at: row.last_access_ts,
    // In Synapse, protection does not lift a quarantine that came before it.
    protected: Boolean(row.safe_from_quarantine) && !quarantined_by,
  });
  if (quarantined_by) draft.insert("quarantined_media", { ...id, quarantined_by });
  if (row.authenticated === 0 && config.options.enable_authenticated_media !== false)
    report.note(
      "Old uploads, which Synapse served to anyone, now need a login as new ones do. UNAUTHENTICATED_MEDIA opens them all.",
    );
}

async function addUploads(run: Import): Promise<void> {
  const { config, source, draft, progress } = run;
  const store = new MediaStore(config);
  const total = await source.count(`SELECT sum(media_length) FROM ${UPLOADED}`);
  let done = 0;
  for await (const row of source.rows<UploadRow>(`SELECT * FROM ${UPLOADED}`)) {
    await addUpload(run, store, row);
    progress((done += row.media_length ?? 0), total);
  }
  if (total > 0 && !draft.get("SELECT 1 FROM media_content")) {
    throw new Error(
      `None of Synapse's uploads is in ${store.name}. Run this in the folder that Synapse runs in, or correct media_store_path in a copy of the configuration`,
    );
  }
}

function addUsage({ draft, report }: Import): void {
  draft.run(`INSERT INTO media_usage (user_key, bytes)
    SELECT user_key, sum(size) FROM media JOIN media_content USING (sha256) GROUP BY user_key`);
  const overQuota = draft.iterate<{ user_id: string }>(
    "SELECT user_id FROM media_usage JOIN users USING (user_key) WHERE bytes >= ?",
    SETTINGS.parse({}).MEDIA_QUOTA_MB * MEGABYTE,
  );
  for (const { user_id } of overQuota)
    report.note(
      `The uploads of ${user_id} all move, but raise MEDIA_QUOTA_MB to let them add more.`,
    );
}

async function addRemoteQuarantines(run: Import): Promise<void> {
  const rows = run.source.rows<
    Record<"media_origin" | "media_id" | "quarantined_by" | "sha256", string>
  >(`SELECT * FROM ${QUARANTINED}`);
  for await (const { media_origin: origin, media_id, sha256, quarantined_by } of rows) {
    run.draft.insert("quarantined_media", { origin, media_id, sha256, quarantined_by }, "IGNORE");
    tally(run, QUARANTINES);
  }
}

export const media: Converter = {
  name: "Media",
  options: ["media_store_path", "backup_media_store_path", "media_storage_providers"],
  async convert(run) {
    await addUploads(run);
    addUsage(run);
    await addRemoteQuarantines(run);
    if (await run.source.first("SELECT 1 FROM remote_media_cache LIMIT 1"))
      run.report.note(
        "Copies of other servers' files stay behind. Each is fetched again when it is asked for, if its server still has it.",
      );
  },
  counts: [rowCount(UPLOADS, UPLOADED, "media"), tallyCount(QUARANTINES, QUARANTINED)],
};
