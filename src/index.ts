import { enter } from "./api/entry.ts";
import { runScheduledUpkeep } from "./features/operations/upkeep.ts";
import type { Env } from "./platform/bindings.ts";

export { DelayObject } from "./objects/delay.ts";
export { DeploymentObject } from "./objects/deployment.ts";
export { JobObject } from "./objects/job.ts";
export { JoinObject } from "./objects/join.ts";
export { NotifierObject } from "./objects/notifier.ts";
export { OutboxObject } from "./objects/outbox.ts";
export { RendezvousObject } from "./objects/rendezvous.ts";
export { RoomObject } from "./objects/room.ts";
export { UserKeysObject } from "./objects/user-keys.ts";
export { UserSyncObject } from "./objects/user-sync.ts";

export default {
  fetch: enter,
  scheduled: (_, env) => runScheduledUpkeep(env),
} satisfies ExportedHandler<Env>;
