// The job that makes the wakes which writes have recorded. It takes many at once, so a user whom
// several of them concern is woken only once.
import { unavailable } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { known } from "../../store/database/sql.ts";
import type { LocalUser } from "../../store/room/sync-leases.ts";
import {
  findLastUserKey,
  listLeaseholdersBetween,
  listLeaseholdersIn,
  listRoomsOfUsers,
  listRoomSizes,
  MEMBERS_PER_CALL,
  type RoomSize,
} from "../../store/room/users-to-wake.ts";
import {
  deleteWakes,
  type DueWake,
  listDueWakes,
  retryWakes,
} from "../../store/server/due-wakes.ts";
import type { Server } from "../server/server.ts";
import { reportPosition } from "../server/stream-head.ts";
import { fanOut } from "./fan-out.ts";
import { groupByNotifier, notify, wakeAllNotifiers } from "./wake.ts";
import { wakeEach } from "./write-and-wake.ts";

const DUE_WAKES_PER_PASS = 100;
/** Presence and profiles each wake this many users in a pass. The rest see them when they next read D1. */
const USERS_WOKEN_PER_WINDOW = 500;

export async function wakeSyncs(server: Server): Promise<object | undefined> {
  const { db } = server;
  // A rollback is detected by the stream position, which a write that wakes nobody has not reported.
  await reportPosition(server.env);
  const wakes = await db.run(listDueWakes(DUE_WAKES_PER_PASS));
  if (wakes.length === 0) return undefined;

  const users = await findUsersToWake(server, wakes);
  const unwoken = await (users === "everybody" ? wakeAll(server) : wakeEach(server, users, 1));
  unwoken.push(...(await wakeForProfiles(server, subjectsOf(wakes, "profile"))));
  // A user who cannot be reached gets a wake of their own, and holds up no other notifier's users.
  await db.batch([
    deleteWakes(wakes),
    unwoken.length > 0 ? retryWakes(unwoken.map(({ userId }) => userId)) : known(0),
  ]);
  if (unwoken.length > 0) throw unavailable("A wake did not arrive");
  return wakes.length === DUE_WAKES_PER_PASS ? {} : undefined;
}

/** Wakes everybody, and returns the leaseholders whom that did not reach. */
async function wakeAll(server: Server): Promise<LocalUser[]> {
  const unreached = await wakeAllNotifiers(server, await server.db.run(findLastUserKey()));
  return (await server.db.batch(unreached.map(listLeaseholdersBetween))).flat();
}

/** Tells those who share a room with these users, and returns those whom that did not reach. */
async function wakeForProfiles(server: Server, userIds: readonly UserId[]): Promise<LocalUser[]> {
  const { rooms } = await server.db.run(listRoomsOfUsers(userIds, ["join"]));
  const users = await findLeaseholders(server, [], rooms, USERS_WOKEN_PER_WINDOW);
  const unwoken: LocalUser[] = [];
  await fanOut(groupByNotifier(users), async (group) => {
    const arrived = await notify(server, group, (notifier) => notifier.wakeForProfiles(group));
    if (!arrived) unwoken.push(...group);
  });
  return unwoken;
}

const subjectsOf = <Id extends string = UserId>(
  wakes: readonly DueWake[],
  kind: DueWake["kind"],
): Id[] => [...new Set(wakes.flatMap((wake) => (wake.kind === kind ? (wake.subject as Id) : [])))];

async function findUsersToWake(
  server: Server,
  wakes: readonly DueWake[],
): Promise<LocalUser[] | "everybody"> {
  const { db } = server;
  const [owners, present] = [subjectsOf(wakes, "device-list"), subjectsOf(wakes, "presence")];
  const [ofOwners, ofPresent, changedRooms] = await db.batch([
    listRoomsOfUsers(owners, ["join", "invite"]),
    listRoomsOfUsers(present, ["join"]),
    listRoomSizes(subjectsOf(wakes, "room")),
  ]);
  const rooms = [...ofOwners.rooms, ...changedRooms];
  // Nobody may miss a new device, so an audience that is too large to list is taken to be everybody.
  const isTooLarge = ofOwners.hasMore || rooms.some(({ members }) => members > MEMBERS_PER_CALL);
  if (isTooLarge || subjectsOf(wakes, "everybody").length > 0) return "everybody";
  return [
    ...(await findLeaseholders(server, subjectsOf(wakes, "user"), rooms)),
    ...(await findLeaseholders(server, present, ofPresent.rooms, USERS_WOKEN_PER_WINDOW)),
  ];
}

/** Finds the leaseholders among some users and the members of some rooms. */
async function findLeaseholders(
  { db }: Server,
  userIds: readonly UserId[],
  rooms: readonly RoomSize[],
  limit = Infinity,
): Promise<LocalUser[]> {
  if (userIds.length + rooms.length === 0) return [];
  const pages = [{ roomKeys: [] as number[], members: 0 }];
  for (const { roomKey, members } of rooms) {
    let page = pages.at(-1);
    if (!page || (page.members > 0 && page.members + members > MEMBERS_PER_CALL))
      pages.push((page = { roomKeys: [], members: 0 }));
    page.roomKeys.push(roomKey);
    page.members += members + 1;
  }
  const found = new Map<UserId, LocalUser>();
  for (const { roomKeys } of pages) {
    if (found.size >= limit) break;
    for (const user of await db.run(listLeaseholdersIn(userIds, roomKeys)))
      found.set(user.userId, user);
  }
  return [...found.values()].slice(0, limit);
}
