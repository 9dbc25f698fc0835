import type { Env } from "../../platform/bindings.ts";
import { Bridge, findClash, type Registration } from "../../protocol/bridges/bridge.ts";

/** The registrations that the launcher read from files. */
const launchedWith = (env: Env): Registration[] =>
  JSON.parse(env.LAUNCHER_BRIDGES ?? "[]") as Registration[];

export const isFromLauncher = (env: Env, bridgeId: string): boolean =>
  launchedWith(env).some(({ id }) => id === bridgeId);

/** A file given to the launcher overrides a stored registration, as a variable does a setting. */
export function loadBridges(env: Env, serverName: string, stored: Registration[]): Bridge[] {
  const given = launchedWith(env);
  const others = stored.filter((one) => !given.some((other) => findClash(one, other)));
  return [...given, ...others].map((registration) => new Bridge(registration, serverName));
}
