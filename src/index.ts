import { app } from "./api/app.ts";
import type { Env } from "./platform/bindings.ts";

export { JobObject } from "./objects/job.ts";
export { RoomObject } from "./objects/room.ts";
export { UserKeysObject } from "./objects/user-keys.ts";
export { UserSyncObject } from "./objects/user-sync.ts";

export default { fetch: app.fetch } satisfies ExportedHandler<Env>;
