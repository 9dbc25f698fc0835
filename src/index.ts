import { DurableObject } from "cloudflare:workers";

export class RoomObject extends DurableObject {}
export class UserSyncObject extends DurableObject {}

export default {
  fetch: (): Response =>
    Response.json({ errcode: "M_UNRECOGNIZED", error: "Unrecognised request" }, { status: 404 }),
} satisfies ExportedHandler;
