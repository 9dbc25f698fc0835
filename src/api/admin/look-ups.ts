// https://element-hq.github.io/synapse/latest/admin_api/user_admin_api.html
import * as z from "zod";
import type { Server } from "../../core/server/server.ts";
import { requireFreeUsername } from "../../features/auth/usernames.ts";
import { notFound } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { canonicalEmail } from "../../protocol/third-party.ts";
import { findAddressOwner } from "../../store/auth/email-addresses.ts";
import { findUserByIdentity } from "../../store/users/user-views.ts";
import { route } from "../http/route.ts";

/** The reply to a look-up of a user by 3PID, or by their ID at an identity provider. */
function present(userId: UserId | undefined): object {
  if (!userId) throw notFound("No such user");
  return { user_id: userId };
}

/** The issuer of a provider. Synapse puts `oidc-` before the ID that an operator gives one. */
export const findIssuer = ({ settings }: Server, provider: string): string | undefined =>
  settings.OIDC_PROVIDERS.find(({ id }) => [id, `oidc-${id}`].includes(provider))?.issuer;

export const lookUpRoutes = [
  route({
    method: "GET",
    path: "/_synapse/admin/v1/username_available",
    access: "admin",
    query: z.object({ username: z.string() }),
    async handle({ server, query }) {
      await requireFreeUsername(server, query.username);
      return { available: true };
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/threepid/:medium/users/:address",
    access: "admin",
    async handle({ server, params }) {
      const owner = await server.db.run(findAddressOwner(canonicalEmail(params.address)));
      return present(params.medium === "email" ? owner?.userId : undefined);
    },
  }),

  route({
    method: "GET",
    path: "/_synapse/admin/v1/auth_providers/:provider/users/:subject",
    access: "admin",
    async handle({ server, params }) {
      const issuer = findIssuer(server, params.provider);
      return present(
        issuer ? await server.db.run(findUserByIdentity(issuer, params.subject)) : undefined,
      );
    },
  }),
];
