// Does the same things to a small deployment and to a large one, in turns, so that both meet the
// same load on the machine.
import type { Call } from "../../test/meter/records.ts";
import { percentile, timed } from "../measure.ts";
import type { Deployment } from "./deployment.ts";
import { figure, type Findings, table, whole } from "./findings.ts";

const MOST_GROWTH = 1.5;
const COUNTED_ROUNDS = 5;
const WARM_UP_SHARE = 0.3;

type Probe = <Result>(name: string, request: () => Promise<Result>) => Promise<Result>;

export interface Side {
  title: string;
  deployment: Deployment;
  /** Makes some requests, those that count through `probe`, and checks the replies. */
  round: (probe: Probe) => Promise<void>;
  /** Runs before timing, where one side's rounds would warm the compiler more than the other's. */
  warmUp?: () => Promise<void>;
}

export interface Plan {
  rounds: number;
  /** The target: how many times the small side's figure the large side's may be. */
  mostGrowth?: number;
  /** Whether a figure is held to the target, or only reported. */
  isTarget: (name: string, measure: "time" | "rows") => boolean;
}

/** The median for each name of request. */
type Medians = Map<string, number>;

type Gauge = <Result>(side: Side, request: () => Promise<Result>) => Promise<[Result, number]>;

const timeOf: Gauge = async (_, request) => {
  const { value, ms } = await timed(request);
  return [value, ms];
};

/** The rows that a request reads, in the Worker and in objects, before its reply and after. */
const rowsOf: Gauge = async ({ deployment }, request) => {
  const { logged } = await deployment.settle();
  const result = await request();
  await deployment.settle();
  const log = await deployment.command<Call[]>("logSince", logged);
  const { cause } = log.find(({ from }) => from.includes(" /_matrix/client/")) as Call;
  return [result, log.reduce((rows, call) => rows + (call.cause === cause ? call.rowsRead : 0), 0)];
};

async function interleave(sides: Side[], gauge: Gauge, rounds: number): Promise<Medians[]> {
  const runs = sides.map((side) => ({ side, samples: new Map<string, number[]>() }));
  for (let round = -Math.ceil(rounds * WARM_UP_SHARE); round < rounds; round++) {
    for (const { side, samples } of round % 2 === 0 ? runs : runs.toReversed()) {
      await side.round(async (name, request) => {
        if (round < 0) return request();
        const [result, amount] = await gauge(side, request);
        samples.set(name, [...(samples.get(name) ?? []), amount]);
        return result;
      });
    }
  }
  const median = (amounts: number[]): number =>
    percentile(
      amounts.toSorted((a, b) => a - b),
      50,
    );
  return runs.map(({ samples }) => new Map([...samples].map(([name, all]) => [name, median(all)])));
}

/** Both deployments must be behind the meter. */
export async function compare(
  sides: [Side, Side],
  { rounds, mostGrowth = MOST_GROWTH, isTarget }: Plan,
): Promise<Findings> {
  const rows = await interleave(sides, rowsOf, COUNTED_ROUNDS);
  for (const { deployment, warmUp } of sides) {
    await deployment.restart("plain");
    await warmUp?.();
  }
  const time = await interleave(sides, timeOf, rounds);

  const misses: string[] = [];
  function cells(name: string, measure: "time" | "rows"): string[] {
    const [small = NaN, large = NaN] = { time, rows }[measure].map((medians) => medians.get(name));
    const growth = `${(large / small).toFixed(2)}×`;
    if (isTarget(name, measure) && !(large / small <= mostGrowth))
      misses.push(`${name}: ${measure} ${growth}`);
    const show = measure === "time" ? (ms: number) => `${figure(ms)} ms` : whole;
    return [show(small), show(large), growth];
  }
  const [{ title: small }, { title: large }] = sides;
  const lines = table(
    ["Request", small, large, "Growth", `Rows read, ${small}`, large, "Growth"],
    Array.from(time[0]?.keys() ?? [], (name) => [
      name,
      ...cells(name, "time"),
      ...cells(name, "rows"),
    ]),
  );
  return { lines, misses };
}
