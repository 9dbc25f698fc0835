// The endpoints of `myelin token`.
import * as z from "zod";
import { createScopedToken, revokeScopedToken } from "../../features/operations/scoped-tokens.ts";
import { SCOPES } from "../../platform/token-scopes.ts";
import { listScopedTokens } from "../../store/auth/scoped-tokens.ts";
import { type Route, route } from "../http/route.ts";

const PATH = "/_myelin/admin/v1/tokens";

export const scopedTokenRoutes: Route[] = [
  route({
    method: "GET",
    path: PATH,
    access: "admin",
    handle: async ({ server }) => ({ tokens: await server.db.run(listScopedTokens()) }),
  }),

  route({
    method: "POST",
    path: PATH,
    access: "admin",
    body: z.object({
      name: z.string().regex(/^\w[\w.-]{0,63}$/, "Expected up to 64 letters, digits, _, . or -"),
      scope: z.enum(SCOPES),
      // A post-quantum recipient has nearly 2,000 characters.
      recipients: z.array(z.string().max(2000)).min(1).max(10).optional(),
    }),
    handle: async ({ server, requester, body }) => ({
      token: await createScopedToken(server, requester, body),
    }),
  }),

  route({
    method: "DELETE",
    path: `${PATH}/:tokenName`,
    access: "admin",
    async handle({ server, requester, params }) {
      await revokeScopedToken(server, requester, params.tokenName);
      return {};
    },
  }),
];
