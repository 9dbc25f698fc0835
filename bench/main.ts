import { parseArgs } from "node:util";
import { atDistance, distances } from "./distance.ts";
import { measure } from "./measure.ts";
import { report, type Result } from "./report.ts";
import { type Contender, contenders } from "./servers.ts";
import { Stage } from "./stage.ts";
import { runsAt, runsOn, type Workload } from "./workload.ts";
import { workloads } from "./workloads.ts";

const WARM_UP_SAMPLES = 3;
const SAMPLES = 30;

const USAGE = `Usage: npm run bench -- [options]

Runs the same HTTP workloads on Myelin and Synapse, checks the replies and prints Markdown tables.
The server "distant" is Myelin with a delay on every storage call, and with a client far away.

  --server NAMES    ${names(contenders)}
  --workload NAMES  ${names(workloads)}
  --seconds N       How long to time each workload, after its warm-up (default 6)

NAMES is a comma-separated list; the default is all of them. Synapse is installed into .cache/
on first use, unless SYNAPSE_VENV names a Python virtual environment that has it.`;

interface Plan {
  contenders: Contender[];
  workloads: Workload[];
  seconds: number;
}

function names(choices: { name: string }[]): string {
  return choices.map(({ name }) => name).join(", ");
}

function choose<T extends { name: string }>(choices: T[], lists: string[] | undefined): T[] {
  if (!lists) return choices;
  const wanted = lists.flatMap((list) => list.split(","));
  const unknown = wanted.find((word) => !choices.some(({ name }) => name === word));
  if (unknown !== undefined) throw new Error(`"${unknown}" is not one of ${names(choices)}`);
  return choices.filter(({ name }) => wanted.includes(name));
}

function parsePlan(): Plan | "help" {
  const { values } = parseArgs({
    options: {
      server: { type: "string", multiple: true },
      workload: { type: "string", multiple: true },
      seconds: { type: "string", default: "6" },
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help) return "help";
  const seconds = Number(values.seconds);
  if (!Number.isFinite(seconds) || seconds <= 0) throw new Error("--seconds must be above 0");
  return {
    contenders: choose(contenders, values.server),
    workloads: choose(workloads, values.workload),
    seconds,
  };
}

async function run(contender: Contender, plan: Plan): Promise<Result[]> {
  const server = await contender.start();
  const stage = new Stage(server.url);
  const results: Result[] = [];
  try {
    for (const workload of plan.workloads) {
      if (!runsOn(workload, contender)) continue;
      console.error(`${contender.title}: ${workload.name}`);
      try {
        results.push(...(await time({ contender, workload }, stage, plan.seconds)));
      } catch (error) {
        fail(error);
        const log = await server.log?.();
        if (log) console.error(`The end of ${contender.title}'s log:\n${log.slice(-2000)}`);
      }
    }
  } finally {
    await server.stop();
  }
  return results;
}

async function time(
  subject: Pick<Result, "contender" | "workload">,
  stage: Stage,
  seconds: number,
): Promise<Result[]> {
  const { steps, verify } = await subject.workload.prepare(stage);
  await measure(steps, { seconds: seconds / 3, samples: WARM_UP_SAMPLES });
  const results: Result[] = [];
  if (subject.contender.name === "distant") {
    // Most of such a time is a fixed delay, so few samples give a steady median.
    const extent = { seconds: seconds / 2, samples: SAMPLES / 2 };
    for (const distance of distances.filter((one) => runsAt(subject.workload, one))) {
      const measurement = await atDistance(stage, distance, () => measure(steps, extent));
      results.push({ ...subject, distance, ...measurement });
    }
  } else {
    results.push({ ...subject, ...(await measure(steps, { seconds, samples: SAMPLES })) });
  }
  await verify?.();
  return results;
}

function fail(error: unknown): void {
  process.exitCode = 1;
  console.error(error instanceof Error ? error.message : error);
  if (error instanceof Error && error.cause) fail(error.cause);
}

async function main(): Promise<void> {
  const plan = parsePlan();
  if (plan === "help") return console.log(USAGE);
  // One server at a time, so that neither pays for the other's background work.
  const results: Result[] = [];
  for (const contender of plan.contenders) results.push(...(await run(contender, plan)));
  console.log(await report(plan, results));
}

// A signal's default action would skip the exit handlers that end the servers.
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => process.exit(1));
await main().catch(fail);
