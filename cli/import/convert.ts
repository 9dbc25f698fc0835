// Turns a snapshot of Synapse into an archive. docs/contributing/import.md explains the steps.
import { eventKeyOf } from "../../src/core/timeline/synapse-tokens.ts";
import { MEGABYTE } from "../../src/platform/limits/media.ts";
import { SETTINGS } from "../../src/platform/settings.ts";
import type { ArchiveWriter } from "../backup/archive.ts";
import type { Progress } from "../backup/transfer.ts";
import { ACCOUNT_CONVERTERS } from "./accounts/converters.ts";
import { compareCounts, compareState, type Moved } from "./compare.ts";
import type { Sources } from "./databases.ts";
import { filters } from "./filters.ts";
import type { SynapseConfig } from "./frame/config.ts";
import type { Converter, Import } from "./frame/converter.ts";
import { Draft } from "./frame/draft.ts";
import { type Findings, Report } from "./frame/report.ts";
import type { Source } from "./frame/source.ts";
import { requireGivenUp, restrictions } from "./restrictions.ts";
import { ROOM_CONVERTERS } from "./rooms/converters.ts";
import { serverKeys } from "./server-keys.ts";
import { settings } from "./settings.ts";
import { signingKeys } from "./signing-keys.ts";

/** Each may use the rows of those before it. */
const CONVERTERS: Converter[] = [
  restrictions,
  signingKeys,
  settings,
  ...ACCOUNT_CONVERTERS,
  filters,
  serverKeys,
  ...ROOM_CONVERTERS,
];

/** Options that name what the import reads, or that are only about running Synapse's own process. */
const SPENT_OPTIONS = `server_name database databases database_path pid_file log_config
  report_stats macaroon_secret_key macaroon_secret_key_path form_secret form_secret_path
  suppress_key_server_warning`.split(/\s+/);

function noteUnreadOptions({ options }: SynapseConfig, report: Report): void {
  const read = new Set([...SPENT_OPTIONS, ...CONVERTERS.flatMap((one) => one.options ?? [])]);
  const unread = Object.keys(options).filter((name) => !read.has(name) && options[name] !== null);
  if (unread.length > 0) report.note(`These options were not carried over: ${unread.join(" ")}`);
}

export interface ConvertOptions {
  /** A folder for scratch files. It is empty, or as an interrupted conversion of the same data left it. */
  folder: string;
  /** Absent for a check. */
  archive?: ArchiveWriter;
  /** About how large the archive's records of rows may be, if not as large as a backup's. */
  recordBytes?: number;
  databaseTargetMb?: number;
  progress: Progress;
}

export interface Outcome extends Findings {
  moved: Moved[];
  databaseBytes: number;
  fileBytes: number;
  scratchBytes: number;
}

/** How many converters have finished, and what they have reported. */
interface Bookmark {
  done: number;
  findings: Findings;
}

/** A stream position above the key of every event, and above every token of Synapse's. */
async function findFirstFreePosition(source: Source): Promise<number> {
  const oldest = await source.count("SELECT min(stream_ordering) FROM events");
  const newest = await source.count("SELECT max(stream_ordering) FROM events");
  return Math.max(eventKeyOf(oldest), eventKeyOf(newest + 1));
}

async function startDraft(draft: Draft, source: Source, databaseTargetMb?: number): Promise<void> {
  draft.run("UPDATE stream SET position = ?", await findFirstFreePosition(source));
  if (databaseTargetMb)
    draft.insert("settings", { name: "DATABASE_TARGET_MB", value: String(databaseTargetMb) });
}

export async function convert(
  config: SynapseConfig,
  sources: Sources,
  { folder, archive, recordBytes, databaseTargetMb, progress }: ConvertOptions,
): Promise<Outcome> {
  const databaseTargetBytes =
    (databaseTargetMb ?? SETTINGS.parse({}).DATABASE_TARGET_MB) * MEGABYTE;
  const draft = new Draft(folder, archive);
  try {
    const earlier = await draft.resume<Bookmark>();
    if (!earlier) await startDraft(draft, sources.source, databaseTargetMb);
    const report = new Report(earlier?.findings);
    const during = (stage: string): Import => {
      progress(stage, 0, 1);
      const showing: Import["progress"] = (done, total) => progress(stage, done, total);
      return { config, ...sources, draft, report, databaseTargetBytes, progress: showing };
    };
    for (const [index, converter] of CONVERTERS.entries().drop(earlier?.done ?? 0)) {
      await converter.convert(during(converter.name));
      // A check goes on, so that it names every restriction at once.
      if (archive) requireGivenUp(config, report);
      await draft.save({ done: index + 1, findings: report.findings } satisfies Bookmark);
    }
    requireGivenUp(config, report);
    const counts = CONVERTERS.flatMap((converter) => converter.counts ?? []);
    const moved = await compareCounts(during("Comparing"), counts);
    await compareState(during("Comparing"));
    noteUnreadOptions(config, report);
    await draft.finish(config.serverName, during("Writing").progress, recordBytes);
    const { bytes: databaseBytes, fileBytes } = draft;
    const scratchBytes = draft.scratchBytes + databaseBytes + fileBytes;
    return { ...report.findings, moved, databaseBytes, fileBytes, scratchBytes };
  } finally {
    draft.close();
  }
}
