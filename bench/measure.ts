import { setTimeout as sleep } from "node:timers/promises";

/** Does one unit of work, checks the reply and returns the milliseconds that count. */
export type Step = () => Promise<number>;

export interface Measurement {
  samples: number;
  median: number;
  p99: number;
  perSecond: number;
}

export async function timed<T>(work: () => Promise<T>): Promise<{ value: T; ms: number }> {
  const start = performance.now();
  const value = await work();
  return { value, ms: performance.now() - start };
}

/** Work goes on until it has lasted this long and given this many samples. */
export interface Extent {
  seconds: number;
  samples: number;
}

/** Repeats each step in a loop of its own, all at once. */
export async function measure(steps: Step[], extent: Extent): Promise<Measurement> {
  return summarise([await timed(() => repeat(steps, extent))]);
}

const TURNS = 4;
/** Lets a server finish what follows its replies, so that the next does not pay for it. */
const PAUSE_MS = 300;

/** Measures several servers in turns, since a shared machine's speed drifts within a minute. */
export async function measureInTurns<Side extends { steps: Step[] }>(
  sides: Side[],
  extent: Extent,
): Promise<[Side, Measurement][]> {
  const share = { seconds: extent.seconds / TURNS, samples: extent.samples / TURNS };
  const runs = sides.map((side) => ({ side, stints: [] as Stint[] }));
  for (let turn = 0; turn < TURNS; turn++) {
    for (const { side, stints } of turn % 2 === 0 ? runs : runs.toReversed()) {
      await sleep(PAUSE_MS);
      stints.push(await timed(() => repeat(side.steps, share)));
    }
  }
  return runs.map(({ side, stints }) => [side, summarise(stints)]);
}

/** The time of each step, and of them all. */
interface Stint {
  value: number[];
  ms: number;
}

function summarise(stints: Stint[]): Measurement {
  const times = stints.flatMap(({ value }) => value).sort((a, b) => a - b);
  return {
    samples: times.length,
    median: percentile(times, 50),
    p99: percentile(times, 99),
    perSecond: (times.length / stints.reduce((sum, { ms }) => sum + ms, 0)) * 1000,
  };
}

async function repeat(steps: Step[], { seconds, samples }: Extent): Promise<number[]> {
  const times: number[] = [];
  const deadline = performance.now() + seconds * 1000;
  // Every loop ends before a failure is reported, or the rest would run on into the next workload.
  const loops = await Promise.allSettled(
    steps.map(async (step) => {
      while (performance.now() < deadline || times.length < samples) times.push(await step());
    }),
  );
  for (const loop of loops) if (loop.status === "rejected") throw loop.reason;
  return times;
}

/** By nearest rank, so the result is always a time that was measured. */
export function percentile(sorted: number[], percent: number): number {
  return sorted[Math.ceil((sorted.length * percent) / 100) - 1] ?? Number.NaN;
}
