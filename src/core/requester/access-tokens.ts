import { LIMITS } from "../../platform/limits/requests.ts";
import { randomToken } from "../../platform/random.ts";
import { digest } from "../../platform/secrets.ts";
import type { StoredTokens } from "../../store/auth/access-tokens.ts";

export interface Tokens {
  access_token: string;
  refresh_token?: string;
  expires_in_ms?: number;
}

/** Prefixes let secret scanners spot a token, and tell us which kind it is before any query. */
const PREFIXES = { lasting: "mya_", expiring: "mye_", refresh: "myr_" };

/** Whether an access token is of the kind that comes with a refresh token, as OAuth's JWTs do. */
export const isExpiring = (accessToken: string): boolean =>
  !accessToken.startsWith(PREFIXES.lasting);

/** An import brings those of Synapse and of matrix-authentication-service. */
const LEGACY_REFRESH_PREFIXES = [PREFIXES.refresh, "syr_", "mcr_"];

export const isLegacyRefreshToken = (token: string): boolean =>
  LEGACY_REFRESH_PREFIXES.some((prefix) => token.startsWith(prefix));

/** New tokens, as the client gets them and as the database keeps them. */
export function mintTokens(kind: "lasting" | "expiring"): { tokens: Tokens; stored: StoredTokens } {
  const access = PREFIXES[kind] + randomToken(32);
  const tokenHash = digest(access);
  if (kind === "lasting") return { tokens: { access_token: access }, stored: { tokenHash } };
  const refresh = PREFIXES.refresh + randomToken(32);
  const lifetime = LIMITS.accessTokenMs;
  return {
    tokens: { access_token: access, refresh_token: refresh, expires_in_ms: lifetime },
    stored: { tokenHash, refreshHash: digest(refresh), expiresAt: Date.now() + lifetime },
  };
}
