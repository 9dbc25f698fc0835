import type { SynapseConfig } from "./config.ts";
import type { Draft } from "./draft.ts";
import type { Report } from "./report.ts";
import type { Source } from "./source.ts";

/** What every converter works with. */
export interface Import {
  config: SynapseConfig;
  source: Source;
  /** Holds the state groups. It is `source` too, unless Synapse keeps them in another database. */
  stateSource: Source;
  draft: Draft;
  report: Report;
  /** The size above which the oldest history goes to segments. */
  databaseTargetBytes: number;
  progress: (done: number, total: number) => void;
}

/** SQL that selects one number, or a function that works it out. */
export type Counter = string | ((run: Import) => number | Promise<number>);

/** The import fails unless the source has as many as the draft and the report's omissions together. */
export interface Count {
  subject: string;
  source: Counter;
  draft: Counter;
}

/** Carries one subject from Synapse's tables to Myelin's. */
export interface Converter {
  /** Labels the progress bar. */
  name: string;
  /** The top-level options of Synapse's that it reads. The report lists those that none does. */
  options?: string[];
  convert(run: Import): Promise<void>;
  counts?: Count[];
}
