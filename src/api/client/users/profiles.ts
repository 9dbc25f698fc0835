// https://spec.matrix.org/v1.19/client-server-api/#profiles
import type { Requester } from "../../../core/requester/authenticate.ts";
import { notForGuests } from "../../../core/requester/restrictions.ts";
import { changeProfile, requireProfile } from "../../../features/users/profiles.ts";
import { missingParam, notFound } from "../../../protocol/errors.ts";
import { requireOwner } from "../../http/credentials.ts";
import { type Route, route } from "../../http/route.ts";
import { anyObject } from "../../http/schemas.ts";

const UNSTABLE_FIELD = ["/_matrix/client/unstable/uk.tcpip.msc4133/profile/:userId/:keyName"];

/** https://spec.matrix.org/v1.19/client-server-api/#guest-access */
function checkGuestField({ guest }: Requester, keyName: string): void {
  if (guest && keyName !== "displayname") throw notForGuests();
}

export const profileRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/profile/:userId",
    aliases: ["/_matrix/client/unstable/uk.tcpip.msc4133/profile/:userId"],
    access: "public",
    rate: "profileLookup",
    handle: ({ server, params }) => requireProfile(server, params.userId),
  }),

  route({
    method: "GET",
    path: "/_matrix/client/v3/profile/:userId/:keyName",
    aliases: UNSTABLE_FIELD,
    access: "public",
    rate: "profileLookup",
    async handle({ server, params: { userId, keyName } }) {
      const profile = await requireProfile(server, userId, keyName);
      if (!Object.hasOwn(profile, keyName)) throw notFound("The profile has no such field");
      return { [keyName]: profile[keyName] };
    },
  }),

  route({
    method: "PUT",
    path: "/_matrix/client/v3/profile/:userId/:keyName",
    aliases: UNSTABLE_FIELD,
    access: "user",
    rate: "profileChange",
    stores: true,
    guests: true,
    body: anyObject,
    async handle({ server, requester, params, exactBody }) {
      const user = requireOwner(requester, params);
      const { keyName } = params;
      checkGuestField(requester, keyName);
      if (!Object.hasOwn(exactBody(), keyName)) throw missingParam(`${keyName} is required`);
      await changeProfile(server, user, keyName, exactBody()[keyName]);
      return {};
    },
  }),

  route({
    method: "DELETE",
    path: "/_matrix/client/v3/profile/:userId/:keyName",
    aliases: UNSTABLE_FIELD,
    access: "user",
    rate: "profileChange",
    stores: true,
    guests: true,
    async handle({ server, requester, params }) {
      checkGuestField(requester, params.keyName);
      await changeProfile(server, requireOwner(requester, params), params.keyName, undefined);
      return {};
    },
  }),
];
