// https://spec.matrix.org/v1.19/server-server-api/#end-to-end-encryption
// What these return is unchecked.
import { EDU_LIMITS } from "../platform/limits/edus.ts";
import { serverNameOf, type UserId } from "../protocol/identifiers.ts";
import type { JsonObject } from "../protocol/json.ts";
import { federationRequest, type Origin, path } from "./federation.ts";

const maxBytes = EDU_LIMITS.keyReplyBytes;

interface Request {
  destination: string;
  timeoutMs: number;
}

export const fetchUserDevices = (
  server: Origin,
  userId: UserId,
  timeoutMs: number,
): Promise<JsonObject> =>
  federationRequest(server, {
    destination: serverNameOf(userId),
    method: "GET",
    path: path`/_matrix/federation/v1/user/devices/${userId}`,
    timeoutMs,
    maxBytes,
  });

export const fetchUserKeys = (
  server: Origin,
  userIds: readonly UserId[],
  request: Request,
): Promise<JsonObject> =>
  federationRequest(server, {
    ...request,
    method: "POST",
    path: "/_matrix/federation/v1/user/keys/query",
    body: { device_keys: Object.fromEntries(userIds.map((userId) => [userId, []])) },
    maxBytes,
  });

export const fetchOneTimeKeys = (
  server: Origin,
  wanted: ReadonlyMap<UserId, ReadonlyMap<string, string>>,
  request: Request,
): Promise<JsonObject> =>
  federationRequest(server, {
    ...request,
    method: "POST",
    path: "/_matrix/federation/v1/user/keys/claim",
    body: {
      one_time_keys: Object.fromEntries(
        [...wanted].map(([userId, devices]) => [userId, Object.fromEntries(devices)]),
      ),
    },
    maxBytes,
  });
