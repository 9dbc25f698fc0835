// Runs the server's own mover on the draft, so that what is loaded into D1 is within its target.
import { type Host, takeMoveStep } from "../../../src/core/segments/move-step.ts";
import { MEGABYTE } from "../../../src/platform/limits/media.ts";
import { objectKeyOf, SEGMENT_TABLES } from "../../../src/store/segments/objects.ts";
import type { Converter } from "../frame/converter.ts";
import type { Draft } from "../frame/draft.ts";

const readObject = (draft: Draft, key: string): Uint8Array =>
  draft.get<{ bytes: Uint8Array }>("SELECT bytes FROM bucket WHERE key = ?", key)?.bytes ??
  new Uint8Array();

export const segments: Converter = {
  name: "Old history",
  async convert({ draft, report, databaseTargetBytes, progress }) {
    // The mover reads its objects back and may replace them, so they wait in a scratch table.
    draft.run("CREATE TABLE work.bucket (key UNIQUE, bytes)");
    const get = async (key: string): Promise<object> => ({
      bytes: async () => readObject(draft, key),
    });
    const host: Host = {
      db: draft.db,
      bucket: { get } as unknown as R2Bucket,
      putObject: async (folder, bytes) =>
        draft.insert("bucket", { key: objectKeyOf(folder), bytes }),
      targetMegabytes: databaseTargetBytes / MEGABYTE,
      readNotifiedPosition: async () => Infinity,
    };
    const size = draft.bytes;
    for (let step = await takeMoveStep(host); step; step = await takeMoveStep(host, step))
      progress(size - draft.bytes, size - databaseTargetBytes);
    const folders = SEGMENT_TABLES.map((table) => `SELECT folder FROM ${table}`).join(
      " UNION ALL ",
    );
    for (const { folder } of draft.iterate<{ folder: string }>(folders))
      await draft.addFile(folder, readObject(draft, objectKeyOf(folder)));
    draft.run("DELETE FROM retired_segments");
    draft.run("UPDATE history_mover SET exhausted = 0, resting = 0");
    if (draft.bytes > databaseTargetBytes)
      report.note("The database is above its target even with all old history in R2.");
  },
};
