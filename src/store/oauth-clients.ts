import { OAUTH_LIMITS } from "../platform/limits/oauth.ts";
import { type Query, sql, together } from "./sql.ts";

/** https://spec.matrix.org/v1.19/client-server-api/#client-metadata */
export interface ClientMetadata {
  client_uri: string;
  client_name?: string;
  logo_uri?: string;
  tos_uri?: string;
  policy_uri?: string;
  application_type: "web" | "native";
  redirect_uris: string[];
  response_types: string[];
  grant_types: string[];
  token_endpoint_auth_method: "none";
}

export interface OAuthClient extends ClientMetadata {
  client_id: string;
}

export const findOAuthClient = (clientId: string): Query<OAuthClient | undefined> =>
  sql`SELECT metadata FROM oauth_clients WHERE client_id = ${clientId}`
    .first<{ metadata: string }>()
    .map((row) => row && { ...(JSON.parse(row.metadata) as ClientMetadata), client_id: clientId });

/** Also drops the clients that have no login and have not registered lately. */
export const saveOAuthClient = (clientId: string, metadata: ClientMetadata): Query<unknown> =>
  together([
    sql`INSERT OR REPLACE INTO oauth_clients (client_id, metadata)
        VALUES (${clientId}, ${JSON.stringify(metadata)})`.changes(),
    sql`DELETE FROM oauth_clients
        WHERE registration <=
            (SELECT max(registration) FROM oauth_clients) - ${OAUTH_LIMITS.recentRegistrations}
          AND NOT EXISTS (
            SELECT 1 FROM oauth_logins WHERE client_id = oauth_clients.client_id)`.changes(),
  ]);
