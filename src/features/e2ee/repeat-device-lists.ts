import { fanOut } from "../../core/notifier/fan-out.ts";
import type { CommitHook } from "../../core/room/commit-hook.ts";
import type { WorkingRoom } from "../../core/room/working-room.ts";
import { listMembersWithChanges, repeatChanges } from "../../store/e2ee/device-list-changes.ts";
import { announceDevicesJob } from "./device-lists.ts";

/** Each has a job started for them while the room waits. */
const USERS_REPEATED = 500;

export const deviceListsHook: CommitHook = { beforeCommit: repeatDeviceLists };

/**
 * A partial state can hide a server, which then misses our users' device-list updates. So when the
 * state becomes whole, each member who had one meanwhile gets another. A server that has missed any
 * can tell from its `prev_id`.
 */
async function repeatDeviceLists({ server, id, pending }: WorkingRoom): Promise<void> {
  if (!pending.becameWhole) return;
  const userIds = await server.db.run(listMembersWithChanges(id, USERS_REPEATED));
  if (userIds.length === 0) return;
  await fanOut(userIds, (userId) => announceDevicesJob.start(server, { userId }));
  pending.statements.push(repeatChanges(userIds, pending.becameWhole.position));
}
