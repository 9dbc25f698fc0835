// Turns a snapshot of Synapse into an archive. docs/contributing/import.md explains the steps.
import { MEGABYTE } from "../../src/platform/limits/media.ts";
import { SETTINGS } from "../../src/platform/settings.ts";
import { eventKeyOf } from "../../src/core/timeline/synapse-tokens.ts";
import type { ArchiveWriter } from "../backup/archive.ts";
import type { Progress } from "../backup/transfer.ts";
import { compareCounts } from "./compare.ts";
import type { Sources } from "./databases.ts";
import type { SynapseConfig } from "./frame/config.ts";
import type { Converter, Import } from "./frame/converter.ts";
import { Draft } from "./frame/draft.ts";
import { Report } from "./frame/report.ts";
import type { Source } from "./frame/source.ts";
import { signingKeys } from "./signing-keys.ts";

/** Each may use the rows of those before it. */
const CONVERTERS: Converter[] = [signingKeys];

export interface ConvertOptions {
  /** An empty folder for scratch files. */
  folder: string;
  /** Absent for a check. */
  archive?: ArchiveWriter;
  databaseTargetMb?: number;
  progress: Progress;
}

export interface Outcome extends Pick<Report, "moved" | "omissions"> {
  notes: string[];
  databaseBytes: number;
  fileBytes: number;
}

/** The stream position above which no event has its key. */
async function findLastEventKey(source: Source): Promise<number> {
  const oldest = await source.count("SELECT min(stream_ordering) FROM events");
  const newest = await source.count("SELECT max(stream_ordering) FROM events");
  return Math.max(eventKeyOf(oldest), eventKeyOf(newest));
}

export async function convert(
  config: SynapseConfig,
  sources: Sources,
  { folder, archive, databaseTargetMb, progress }: ConvertOptions,
): Promise<Outcome> {
  const [draft, report] = [new Draft(folder, archive), new Report()];
  const databaseTargetBytes =
    (databaseTargetMb ?? SETTINGS.parse({}).DATABASE_TARGET_MB) * MEGABYTE;
  const during = (stage: string): Import => {
    progress(stage, 0, 1);
    const showing: Import["progress"] = (done, total) => progress(stage, done, total);
    return { config, ...sources, draft, report, databaseTargetBytes, progress: showing };
  };
  try {
    draft.run("UPDATE stream SET position = ?", await findLastEventKey(sources.source));
    for (const converter of CONVERTERS) await converter.convert(during(converter.name));
    await compareCounts(
      during("Comparing"),
      CONVERTERS.flatMap(({ counts = [] }) => counts),
    );
    await draft.finish(config.serverName, during("Writing").progress);
    const { moved, omissions, notes } = report;
    return {
      moved,
      omissions,
      notes: [...notes],
      databaseBytes: draft.bytes,
      fileBytes: draft.fileBytes,
    };
  } finally {
    draft.close();
  }
}
