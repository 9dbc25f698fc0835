import type { Settings } from "../platform/settings.ts";
import { matchesAnyServer } from "../protocol/server-patterns.ts";

export type ServerLists = Pick<Settings, "FEDERATION_ALLOW_LIST" | "FEDERATION_DENY_LIST">;

/** Whether the allow and deny lists let this server deal with another, in either direction. */
export function federatesWith(
  { name, settings }: { name: string; settings: ServerLists },
  other: string,
): boolean {
  const { FEDERATION_ALLOW_LIST: allowed, FEDERATION_DENY_LIST: denied } = settings;
  if (other === name) return true;
  return (
    !matchesAnyServer(denied, other) && (allowed.length === 0 || matchesAnyServer(allowed, other))
  );
}
