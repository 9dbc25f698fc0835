// What the scenarios share: a day is made of sampled parts, each of which recurs.
import { CONTROL_PATH } from "../../test/meter/records.ts";
import type { Desktop } from "./devices.ts";
import { DAY, HOUR, MINUTE, type Sample, SECOND, type World } from "./world.ts";

export const SERVER_NAME = "a.localhost";
export const WORKING_MS = 10 * HOUR;
/** A sync renews presence every five minutes and `last_seen_ts` every ten, so idle costs repeat. */
export const CYCLE_MS = 10 * MINUTE + 2 * SECOND;

export interface Part {
  name: string;
  sample: Sample;
  timesADay: number;
  /** Set if this part would cost the same for any number of people. */
  isFixed?: boolean;
}

/** Longer than the cron keeps anything that it deletes in the end. */
const LONGEST_KEPT_MS = 31 * DAY;
/** Jobs go on looking for more to do for some minutes. */
export const JOBS_ENDING_MS = 5 * MINUTE;

export const runCron = (world: World): Promise<unknown> =>
  world.call({ method: "POST", path: `${CONTROL_PATH}runScheduled`, body: ["17 * * * *"] });

/** The cron when it has nothing to do. */
export async function sampleCron(world: World): Promise<Part> {
  await world.run(() => runCron(world));
  const sample = await world.sample(() => runCron(world));
  return { name: "cron", sample, timesADay: 24, isFixed: true };
}

/** All the indexing and deleting that the cron will ever do for what has happened since it last ran. */
export async function sampleUpkeep(world: World, timesADay: number): Promise<Part> {
  const sample = await world.sample(async () => {
    await runCron(world);
    await world.sleep(LONGEST_KEPT_MS);
    await runCron(world);
    await world.sleep(JOBS_ENDING_MS);
  });
  return { name: "upkeep", sample, timesADay };
}

export function leave(desktops: readonly Desktop[]): void {
  for (const desktop of desktops) desktop.close();
}

/** Opens the desktops one after another, so that those already there hear of each arrival by itself. */
export async function arrive(world: World, desktops: readonly Desktop[]): Promise<void> {
  for (const desktop of desktops) {
    await desktop.open();
    await world.sleep((30 * SECOND) / desktops.length);
  }
}

/** Everybody leaves, times out, and is back the next morning. */
export async function sampleCommute(world: World, desktops: readonly Desktop[]): Promise<Part> {
  const sample = await world.sample(async () => {
    leave(desktops);
    await world.sleep(2 * CYCLE_MS);
    await arrive(world, desktops);
  });
  return { name: "leaving and arriving", sample, timesADay: 1 };
}

/** Starts an activity so many times, at random moments of a span. Ends when all of them have. */
export async function scatter(
  world: World,
  { times, spanMs }: { times: number; spanMs: number },
  activity: (index: number) => Promise<unknown>,
): Promise<void> {
  const runs = Array.from({ length: Math.round(times) }, async (_, index) => {
    await world.sleep(world.random(spanMs));
    await activity(index);
  });
  await Promise.all([...runs, world.sleep(spanMs)]);
}
