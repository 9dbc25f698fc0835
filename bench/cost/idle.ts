import { arrive, CYCLE_MS, JOBS_ENDING_MS, leave, type Part, sampleCron } from "./day.ts";
import { Desktop } from "./devices.ts";
import { DAY, MINUTE, type World } from "./world.ts";

const DEVICES = 10;

/** Ten people in a room, each with a desktop that polls day and night. Nobody says anything. */
export async function idle(world: World): Promise<Part[]> {
  const desktops: Desktop[] = [];
  await world.run(async () => {
    for (let index = 0; index < DEVICES; index++)
      desktops.push(await Desktop.register(world, `person-${index}`));
    const roomId = await desktops[0]?.createRoom();
    for (const desktop of desktops) await desktop.call("POST", `/join/${roomId}`, {});
    await world.sleep(JOBS_ENDING_MS);
    await arrive(world, desktops);
    await world.sleep(MINUTE);
  });
  const sample = await world.sample(() => world.sleep(CYCLE_MS));
  const cron = await sampleCron(world);
  leave(desktops);
  await world.run(() => world.sleep(2 * CYCLE_MS));
  return [{ name: "polling", sample, timesADay: DAY / CYCLE_MS }, cron];
}
