// Compares what an import has built with its source. The restore then compares the server with that.
import type { Count, Import } from "./frame/converter.ts";

const FAULT = "Nothing was loaded. This is a fault in Myelin: please report it";

export async function compareCounts(run: Import, counts: Count[]): Promise<void> {
  for (const { subject, source, draft } of counts) {
    const expected = await (typeof source === "string" ? run.source.count(source) : source(run));
    const moved = typeof draft === "string" ? run.draft.count(draft) : await draft(run);
    const leftOut = run.report.countLeftOut(subject);
    if (moved + leftOut !== expected) {
      throw new Error(
        `Synapse has ${expected} ${subject}, but ${moved} were converted and ${leftOut} left out. ${FAULT}`,
      );
    }
    run.report.moved.push({ subject, count: moved });
  }
}
