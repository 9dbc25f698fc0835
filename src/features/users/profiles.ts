// https://spec.matrix.org/v1.19/client-server-api/#profiles
import { defineJob } from "../../core/jobs/job.ts";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import type { Server } from "../../core/server/server.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import {
  badJson,
  invalidParam,
  type MatrixError,
  matrixError,
  notFound,
} from "../../protocol/errors.ts";
import {
  isMxcUri,
  isNamespacedIdentifier,
  serverNameOf,
  type UserId,
} from "../../protocol/identifiers.ts";
import type { Json, JsonObject } from "../../protocol/json.ts";
import { fetchProfile } from "../../remote/queries.ts";
import { findProfile, isMemberField, writeProfileField } from "../../store/users/profiles.ts";
import type { LocalUser } from "./account-data.ts";

/** Copies a user's name and avatar into their rooms. */
export const spreadProfileJob = defineJob<{ userId: UserId; userKey: number }>("spread-profile");

const PROFILE_KEY_BYTES = 255;
const AVATAR_URL_CHARACTERS = 1000;

/** The most characters in each field that must be a string. Two must fit in a member event. */
const TEXT_FIELDS = new Map<string, number>([
  ["displayname", LIMITS.displayNameCharacters],
  // Not held to the mxc: grammar, since Synapse takes any text and callers have come to rely on it.
  ["avatar_url", AVATAR_URL_CHARACTERS],
  ["m.tz", LIMITS.profileBytes],
]);

export const profileTooLarge = (): MatrixError =>
  matrixError(400, "M_PROFILE_TOO_LARGE", `A profile must be under ${LIMITS.profileBytes} bytes`);

/** Returns a local or remote user's profile. If `field` is given, other fields may be left out. */
export async function requireProfile(
  server: Server,
  userId: UserId,
  field?: string,
): Promise<JsonObject> {
  if (serverNameOf(userId) === server.name) return requireLocalProfile(server, userId);
  // Servers older than v1.16 refuse a query that names any other field.
  const profile = await fetchProfile(
    server,
    userId,
    field && isMemberField(field) ? field : undefined,
  );
  return Object.fromEntries(
    Object.entries(profile).filter(([name, value]) => isValidRemoteField(name, value)),
  );
}

/** Whether a field from another server may reach a client. A null there means that it is unset. */
function isValidRemoteField(name: string, value: Json | undefined): boolean {
  if (value === null || !isNamespacedIdentifier(name)) return false;
  if (name === "avatar_url") return isMxcUri(value) && value.length <= AVATAR_URL_CHARACTERS;
  const maxCharacters = TEXT_FIELDS.get(name);
  if (maxCharacters === undefined) return true;
  return typeof value === "string" && Array.from(value).length <= maxCharacters;
}

export async function requireLocalProfile(server: Server, userId: UserId): Promise<JsonObject> {
  const profile = await server.db.run(findProfile(userId));
  if (!profile) throw notFound("No profile for that user");
  return profile;
}

/** Sets a field, or removes it if the value is undefined. */
export async function changeProfile(
  server: Server,
  { userId, userKey }: LocalUser,
  name: string,
  requested: Json | undefined,
): Promise<void> {
  const value = parseProfileField(name, requested);
  // The job starts first and waits for the write, so a crash between the two loses nothing.
  if (isMemberField(name)) await spreadProfileJob.start(server, { userId, userKey });
  if (!(await writeAndWake(server, writeProfileField(userKey, name, value))))
    throw profileTooLarge();
}

/** The value to store, which is undefined if the field is to go. */
export function parseProfileField(name: string, requested: Json | undefined): Json | undefined {
  checkName(name);
  // Clients that predate DELETE clear a name or an avatar in these two ways.
  const clears = isMemberField(name) && (requested === null || requested === "");
  if (clears || requested === undefined) return undefined;
  checkValue(name, requested);
  return requested;
}

function checkName(name: string): void {
  if (Buffer.byteLength(name) > PROFILE_KEY_BYTES) {
    throw matrixError(400, "M_KEY_TOO_LARGE", `A key may be at most ${PROFILE_KEY_BYTES} bytes`);
  }
  if (!isNamespacedIdentifier(name)) throw invalidParam("Invalid profile key");
}

function checkValue(name: string, value: Json): void {
  if (Buffer.byteLength(JSON.stringify(value)) >= LIMITS.profileBytes) throw profileTooLarge();
  const maxCharacters = TEXT_FIELDS.get(name);
  if (maxCharacters === undefined) return;
  if (typeof value !== "string") throw badJson(`${name} must be a string`);
  if (Array.from(value).length > maxCharacters) {
    throw invalidParam(`${name} may be at most ${maxCharacters} characters`);
  }
}
