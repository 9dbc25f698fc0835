// What a schema cannot say about a valid request: signatures, sessions, and things that are used up.
import { ACCOUNTS } from "./accounts.ts";
import { ADMINISTRATION } from "./admin.ts";
import type { Context, Draft } from "./draft.ts";
import { ENCRYPTION } from "./encryption.ts";
import { FEDERATION } from "./federation.ts";
import { OAUTH } from "./oauth.ts";
import { ROOMS } from "./rooms.ts";
import { SPARES } from "./spares.ts";

const TAILORS = [SPARES, ACCOUNTS, ENCRYPTION, ROOMS, FEDERATION, OAUTH, ADMINISTRATION].flat();

export async function tailor(name: string, context: Context, draft: Draft): Promise<void> {
  for (const [pattern, change] of TAILORS) {
    if (!pattern.test(name)) continue;
    const { params, query, body, ...rest } = (await change(context, draft)) ?? {};
    Object.assign(draft, rest);
    for (const param in params) if (param in draft.params) draft.params[param] = params[param];
    Object.assign(draft.query, query);
    if (body && !name.startsWith("GET")) draft.body = { ...draft.body, ...structuredClone(body) };
  }
}

/** Whether the operation ends something, and so must not be pointed at the scene's own. */
export const needsSpare = (name: string): boolean => SPARES.some(([pattern]) => pattern.test(name));
