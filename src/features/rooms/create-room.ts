import { countInvites } from "../../core/quotas/invites.ts";
import { signCreateEvent } from "../../core/room/create.ts";
import { ROOM_ID_TAKEN } from "../../core/room/room-writer.ts";
import { submitWrite } from "../../core/room/submit.ts";
import type { CreateWrite, Draft } from "../../core/room/writes.ts";
import { refusalFor } from "../../core/server/failures.ts";
import type { Server } from "../../core/server/server.ts";
import { randomLetters } from "../../platform/random.ts";
import { MatrixError, matrixError, type Refusal } from "../../protocol/errors.ts";
import { type RoomId, serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { findRoomRules, type RoomRules } from "../../protocol/room-versions.ts";
import { known } from "../../store/database/sql.ts";
import { listMemberProfiles } from "../../store/users/profiles.ts";
import { askForUsers } from "../appservices/queries.ts";
import { inviteRemoteUser } from "../federation/send-invite.ts";
import { requireMayInvite } from "../users/antispam.ts";
import { carrySettingsInto } from "../users/carry-room-settings.ts";
import { checkAliasQuota, parseLocalAlias } from "./aliases.ts";
import { firstEvents, type RoomOptions } from "./first-events.ts";
import { abandonRoom, checkInvitees } from "./membership.ts";

const MAX_ROOM_ID_ATTEMPTS = 10;

/**
 * Where a room's ID is its create event's hash, two identical requests in one millisecond would get
 * the same ID. So each room is given a later timestamp than the last.
 */
let lastCreatedAt = 0;
const nextCreationTime = (): number => (lastCreatedAt = Math.max(Date.now(), lastCreatedAt + 1));

export function requireRoomRules(version: string): RoomRules {
  const rules = findRoomRules(version);
  if (rules) return rules;
  throw matrixError(400, "M_UNSUPPORTED_ROOM_VERSION", "This server lacks that room version");
}

/** Makes a room with all of its first events in one commit. */
export async function createRoom(
  server: Server,
  creator: UserId,
  options: RoomOptions,
): Promise<RoomId> {
  const rules = requireRoomRules(options.room_version ?? server.settings.DEFAULT_ROOM_VERSION);
  const aliasName = options.room_alias_name;
  const alias = aliasName ? parseLocalAlias(server, `#${aliasName}:${server.name}`) : undefined;
  const invitees = [...new Set(options.invite)].filter((invitee) => invitee !== creator);
  await askForUsers(server, invitees);
  const [profiles] = await server.db.batch([
    listMemberProfiles([creator, ...invitees]),
    checkInvitees(server, invitees),
    countInvites(server, creator, invitees.length),
    alias ? checkAliasQuota(server, creator) : known(undefined),
  ]);
  const { create, followers } = firstEvents(options, { creator, invitees, profiles, alias, rules });

  // A remote user's server must sign their invite, so remote invites are sent after the commit.
  const isRemoteInvite = (draft: Draft): draft is Draft & { stateKey: UserId } =>
    draft.type === "m.room.member" && serverNameOf(draft.stateKey as UserId) !== server.name;
  const roomId = await commitNewRoom(server, rules, invitees, {
    draft: create,
    followers: followers.filter((draft) => !isRemoteInvite(draft)),
    published: options.visibility === "public",
    alias,
  });
  if (options.creation_content?.predecessor) await carrySettingsInto(server, creator, roomId);
  const failures = await inviteAll(server, roomId, followers.filter(isRemoteInvite));
  const [failure] = failures.values();
  if (!failure) return roomId;

  // A client that retries creates another room, so a room that nobody else could find is abandoned.
  if (failures.size === invitees.length && !alias && options.visibility !== "public") {
    await abandonRoom(server, creator, roomId);
    throw new MatrixError(failure);
  }
  const error = `The room ${roomId} was made, but without inviting ${[...failures.keys()].join(", ")}. ${failure.body.error}`;
  throw new MatrixError({ ...failure, body: { ...failure.body, error } });
}

/**
 * Invites remote users, and returns the error of each invite that failed. A server that gave no
 * usable answer is not asked again.
 */
async function inviteAll(
  server: Server,
  roomId: RoomId,
  drafts: readonly (Draft & { stateKey: UserId })[],
): Promise<Map<UserId, Refusal>> {
  const failures = new Map<UserId, Refusal>();
  const unusable = new Map<string, Refusal>();
  for (const draft of drafts) {
    const destination = serverNameOf(draft.stateKey);
    const failure =
      unusable.get(destination) ??
      (await inviteRemoteUser(server, roomId, { draft, rateLimited: false }).then(
        () => undefined,
        (error: unknown) => refusalFor(error, "inviting to a new room"),
      ));
    if (failure) failures.set(draft.stateKey, failure);
    if (failure?.status === 502) unusable.set(destination, failure);
  }
  return failures;
}

/** Commits the room's first events, and tries again with a new room ID if the ID is taken. */
async function commitNewRoom(
  server: Server,
  rules: RoomRules,
  invitees: readonly UserId[],
  contents: Pick<CreateWrite, "draft" | "followers" | "published" | "alias">,
): Promise<RoomId> {
  for (let attempt = 1; ; attempt++) {
    const write = {
      ...contents,
      version: rules.version,
      createdAt: nextCreationTime(),
      rateLimited: false,
    };
    const roomId = newRoomId(server, write, rules);
    await requireMayInvite(server, { inviter: write.draft.sender, invitees, roomId });
    try {
      await submitWrite(server, roomId, { kind: "create", ...write });
      return roomId;
    } catch (error) {
      const taken = error instanceof MatrixError && error.refusal.body.errcode === ROOM_ID_TAKEN;
      if (!taken || attempt === MAX_ROOM_ID_ATTEMPTS) throw error;
    }
  }
}

function newRoomId(
  server: Server,
  first: { draft: Draft; createdAt: number },
  rules: RoomRules,
): RoomId {
  const id = `!${randomLetters(18)}:${server.name}` as RoomId;
  if (!rules.roomIdIsCreateHash) return id;
  return signCreateEvent(first, { id, rules }, server.signingKey).roomId;
}
