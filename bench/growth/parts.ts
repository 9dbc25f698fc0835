// The command line of a benchmark that is made of parts, each of which reports its own findings.
import { loadavg } from "node:os";
import { timed } from "../measure.ts";
import { hardware } from "../report.ts";
import { figure, type Findings, whole } from "./findings.ts";

export function choose<Choice>(choices: Record<string, Choice>, name: string): Choice {
  if (Object.hasOwn(choices, name)) return choices[name] as Choice;
  throw new Error(`"${name}" is not one of ${Object.keys(choices).join(", ")}`);
}

/** Runs the parts that are named, or all if none is. A missed target sets the exit code. */
export async function runParts<Options>(
  parts: Record<string, (options: Options) => Promise<Findings>>,
  names: readonly string[],
  options: Options,
): Promise<void> {
  const chosen = names.length > 0 ? names : Object.keys(parts);
  for (const { name, part } of chosen.map((each) => ({ name: each, part: choose(parts, each) }))) {
    console.error(`Measuring: ${name}`);
    const { value, ms } = await timed(() => part(options));
    const load = figure(loadavg()[0] ?? 0);
    const took = `Took ${whole(ms / 1000)} s, and ended at a load average of ${load}.`;
    const misses = value.misses.map((miss) => `MISSED: ${miss}`);
    console.log([`## ${name}`, "", ...value.lines, "", took, ...misses, ""].join("\n"));
    if (misses.length > 0) process.exitCode = 1;
  }
  console.log(`Local workerd on ${hardware()}.`);
}

/** Runs a benchmark so that its servers end with it, whether it fails or is interrupted. */
export async function runCommand(main: () => Promise<void>): Promise<void> {
  // A signal's default action would skip the exit handlers that end the servers.
  for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
  await main().catch((error: unknown) => {
    console.error(error instanceof Error ? error.message : error);
    process.exit(1);
  });
}
