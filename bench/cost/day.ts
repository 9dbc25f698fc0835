// What the scenarios share: a day is made of sampled parts, each of which recurs.
import { CONTROL_PATH } from "../../test/meter/records.ts";
import type { Desktop } from "./devices.ts";
import { HOUR, MINUTE, type Sample, SECOND, type World } from "./world.ts";

export const SERVER_NAME = "example.org";
export const WORKING_MS = 10 * HOUR;
/** A poll renews presence every five minutes and its device's last use every ten. */
export const CYCLE_MS = 10 * MINUTE + 2 * SECOND;

export interface Part {
  name: string;
  sample: Sample;
  timesADay: number;
  /** Set if it would be the same for any number of people. */
  isFixed?: boolean;
}

export async function sampleCron(world: World): Promise<Part> {
  const call = { method: "POST", path: `${CONTROL_PATH}runScheduled`, body: ["17 * * * *"] };
  // A database's first run does some things that later ones need not.
  await world.run(() => world.call(call));
  const sample = await world.sample(() => world.call(call));
  return { name: "cron", sample, timesADay: 24, isFixed: true };
}

/** One after another, so that those already there hear of each arrival by itself. */
export async function arrive(world: World, desktops: readonly Desktop[]): Promise<void> {
  for (const desktop of desktops) {
    await desktop.open();
    await world.sleep((30 * SECOND) / desktops.length);
  }
}

/** Everybody leaves, times out, and is back the next morning. */
export async function sampleCommute(world: World, desktops: readonly Desktop[]): Promise<Part> {
  const sample = await world.sample(async () => {
    for (const desktop of desktops) desktop.close();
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
