// https://element-hq.github.io/synapse/latest/usage/administration/admin_api/registration_tokens.html
import * as z from "zod";
import {
  changeInvitation,
  createInvitations,
  deleteInvitation,
  MAX_INVITATIONS_AT_ONCE,
  newInvitationToken,
  newInvitationTokens,
  noSuchInvitation,
} from "../../features/operations/invitations.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { MAX_AUTO_JOIN_ROOMS } from "../../platform/settings.ts";
import {
  findRegistrationToken,
  listRegistrationTokens,
  type RegistrationToken,
} from "../../store/auth/registration-tokens.ts";
import { invitationUrl } from "../html/locations.ts";
import { publicUrlOf } from "../http/public-url.ts";
import { route } from "../http/route.ts";
import { flag, optional, roomAlias } from "../http/schemas.ts";

/** https://spec.matrix.org/v1.19/appendices/#opaque-identifiers */
const tokenText = z
  .string()
  .max(LIMITS.registrationTokenLength)
  .regex(/^[\w.~-]+$/, "Expected letters, digits and . _ ~ -")
  .refine((token) => token !== "." && token !== "..", "A URL cannot name this token");

/** The limits on a token's use. Null removes a limit. */
const limitFields = {
  uses_allowed: z.int().nonnegative().nullish(),
  expiry_time: z
    .int()
    .refine((time) => time > Date.now(), "Expected a time in the future, in milliseconds")
    .nullish(),
};

function present(found: RegistrationToken | undefined): object {
  if (!found) throw noSuchInvitation();
  return {
    token: found.token,
    uses_allowed: found.usesAllowed,
    // A use is counted in the transaction that creates the account, so none is ever pending.
    pending: 0,
    completed: found.completed,
    expiry_time: found.expiresAt,
    rooms: found.rooms.length > 0 ? found.rooms : undefined,
  };
}

export const registrationTokenRoutes = [
  route({
    method: "GET",
    path: "/_synapse/admin/v1/registration_tokens",
    access: "admin",
    query: z.object({ valid: flag.optional() }),
    async handle({ server, query }) {
      const tokens = await server.db.run(listRegistrationTokens(query.valid));
      return { registration_tokens: tokens.map(present) };
    },
  }),

  route({
    method: "POST",
    path: "/_synapse/admin/v1/registration_tokens/new",
    access: "admin",
    body: z.object({
      token: optional(tokenText),
      length: optional(z.int().min(1).max(LIMITS.registrationTokenLength)),
      ...limitFields,
    }),
    emptyBody: true,
    async handle({ server, requester, body }) {
      const token = body.token ?? newInvitationToken(body.length);
      const [created] = await createInvitations(server, requester, [token], {
        usesAllowed: body.uses_allowed ?? null,
        expiresAt: body.expiry_time ?? null,
        rooms: [],
      });
      return present(created);
    },
  }),

  route({
    method: "POST",
    path: "/_myelin/admin/v1/invitations",
    access: "admin",
    body: z.object({
      count: optional(z.int().min(1).max(MAX_INVITATIONS_AT_ONCE)),
      rooms: optional(z.array(roomAlias).max(MAX_AUTO_JOIN_ROOMS)),
      ...limitFields,
    }),
    emptyBody: true,
    async handle({ server, requester, request, body }) {
      const { count = 1, uses_allowed: usesAllowed = 1, expiry_time: expiresAt = null } = body;
      const terms = { usesAllowed, expiresAt, rooms: [...new Set(body.rooms)] };
      const created = await createInvitations(server, requester, newInvitationTokens(count), terms);
      const origin = publicUrlOf(server, request);
      return {
        invitations: created.map((one) => ({
          ...present(one),
          url: origin + invitationUrl(one.token),
        })),
      };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/registration_tokens/:token",
    access: "admin",
    handle: async ({ server, params }) =>
      present(await server.db.run(findRegistrationToken(params.token))),
  }),

  route({
    method: "PUT",
    path: "/_synapse/admin/v1/registration_tokens/:token",
    access: "admin",
    body: z.object(limitFields),
    async handle({ server, requester, params, body }) {
      const limits = { usesAllowed: body.uses_allowed, expiresAt: body.expiry_time };
      return present(await changeInvitation(server, requester, params.token, limits));
    },
  }),

  route({
    method: "DELETE",
    path: "/_synapse/admin/v1/registration_tokens/:token",
    access: "admin",
    async handle({ server, requester, params }) {
      await deleteInvitation(server, requester, params.token);
      return {};
    },
  }),
];
