// https://element-hq.github.io/synapse/latest/usage/administration/admin_api/registration_tokens.html
import * as z from "zod";
import { LIMITS } from "../../platform/limits/requests.ts";
import { randomLetters } from "../../platform/random.ts";
import { invalidParam, type MatrixError, notFound } from "../../protocol/errors.ts";
import {
  deleteRegistrationToken,
  findRegistrationToken,
  insertRegistrationToken,
  listRegistrationTokens,
  type RegistrationToken,
  updateRegistrationToken,
} from "../../store/registration-tokens.ts";
import { route } from "../route.ts";
import { flag, optional } from "../schemas.ts";

const GENERATED_LENGTH = 16;

/** https://spec.matrix.org/v1.19/appendices/#opaque-identifiers */
const tokenText = z
  .string()
  .max(LIMITS.registrationTokenLength)
  .regex(/^[\w.~-]+$/, "Expected letters, digits and . _ ~ -")
  .refine((token) => token !== "." && token !== "..", "A URL cannot name this token");

/** Null lifts a limit. */
const limitFields = {
  uses_allowed: z.int().nonnegative().nullish(),
  expiry_time: z
    .int()
    .refine((time) => time > Date.now(), "Expected a time in the future, in milliseconds")
    .nullish(),
};

const noSuchToken = (): MatrixError => notFound("No such registration token");

function present(found: RegistrationToken | undefined): object {
  if (!found) throw noSuchToken();
  return {
    token: found.token,
    uses_allowed: found.usesAllowed,
    // A use is counted in the transaction that creates the account, so none is ever pending.
    pending: 0,
    completed: found.completed,
    expiry_time: found.expiresAt,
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
    async handle({ server, body }) {
      const token = body.token ?? randomLetters(body.length ?? GENERATED_LENGTH);
      const limits = {
        usesAllowed: body.uses_allowed ?? null,
        expiresAt: body.expiry_time ?? null,
      };
      const created = await server.db.run(insertRegistrationToken(token, limits));
      if (!created) throw invalidParam("That registration token already exists");
      return present(created);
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
    async handle({ server, params, body }) {
      const limits = { usesAllowed: body.uses_allowed, expiresAt: body.expiry_time };
      return present(await server.db.run(updateRegistrationToken(params.token, limits)));
    },
  }),

  route({
    method: "DELETE",
    path: "/_synapse/admin/v1/registration_tokens/:token",
    access: "admin",
    async handle({ server, params }) {
      if (!(await server.db.run(deleteRegistrationToken(params.token)))) throw noSuchToken();
      return {};
    },
  }),
];
