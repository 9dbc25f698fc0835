import { arrive, CYCLE_MS, leave, type Part, sampleCron, sampleUpkeep, WORKING_MS } from "./day.ts";
import { exchange, makeRoom, registerPeople } from "./team.ts";
import type { World } from "./world.ts";

export const COMPANY_SIZE = 500;

/**
 * A whole company in one encrypted room, with a message every ten minutes. People and messages are
 * like the team's, except that each sender posts so rarely that every message needs a new room key.
 */
export async function companyRoom(world: World, size = COMPANY_SIZE): Promise<Part[]> {
  const room = await world.run(async () => makeRoom(await registerPeople(world, size)));
  const desktops = room.members.map(({ desktop }) => desktop);
  await world.run(async () => {
    for (const desktop of desktops) await desktop.sync(0);
    await world.sleep(2 * CYCLE_MS);
  });
  // What setting up leaves to do is no part of an ordinary day.
  await sampleUpkeep(world, 0);

  const arriving = await world.sample(() => arrive(world, desktops));
  const working = await world.sample(() =>
    Promise.all([exchange(world, room, { withNewKey: true }), world.sleep(CYCLE_MS)]),
  );
  const leaving = await world.sample(() => {
    leave(desktops);
    return world.sleep(2 * CYCLE_MS);
  });
  const messagesADay = Math.round(WORKING_MS / CYCLE_MS);
  return [
    { name: "arriving", sample: arriving, timesADay: 1 },
    { name: "working hours", sample: working, timesADay: messagesADay },
    { name: "leaving", sample: leaving, timesADay: 1 },
    await sampleUpkeep(world, messagesADay),
    await sampleCron(world),
  ];
}
