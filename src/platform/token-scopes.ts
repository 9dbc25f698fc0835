/** What a scoped token may be made for. It opens the routes that declare its scope, and no others. */
export const SCOPES = ["backup", "metrics"] as const;

export type Scope = (typeof SCOPES)[number];

export const SCOPED_TOKEN_PREFIX = "myt_";

/** A scoped token as the admin API lists it. */
export interface ScopedToken {
  name: string;
  scope: Scope;
  created_by: string;
  created_at: number;
  /** False while its maker is not an admin in good standing. */
  works: boolean;
}
