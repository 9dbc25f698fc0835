// The profiles extension: https://github.com/matrix-org/matrix-spec-proposals/pull/4262
import { digest } from "../../platform/secrets.ts";
import { streamObject } from "../../protocol/json-stream.ts";
import { known, type Query } from "../../store/database/sql.ts";
import type { SyncRoom } from "../../store/sync/sync-rooms.ts";
import { type ProfileUpdate, readProfileUpdates } from "../sync/profile-updates.ts";
import type { Extension } from "./extension.ts";
import { inScope, type SlidingPlan } from "./plan.ts";
import { type RequestConfig, roomConfigsOf, type SlidingRequest } from "./request.ts";
import { isLazy } from "./required-state.ts";

export type ReadProfiles = (
  changed: readonly SyncRoom[],
  plans: readonly SlidingPlan[],
  ignored: ReadonlySet<string>,
) => Promise<Extension | undefined>;

const loadsLazily = (config: RequestConfig): boolean =>
  roomConfigsOf(config).every(({ requiredState }) => requiredState.some(isLazy));

/**
 * A hash of what a request follows of profiles. One with no rooms hears of no joins, so it follows
 * less.
 */
export const profilesFollowedBy = (config: RequestConfig): string | undefined =>
  config.profiles &&
  digest(
    JSON.stringify([config.profiles.fields, loadsLazily(config), roomConfigsOf(config).length > 0]),
  );

/** Whether the profiles that the connection has been sent are complete for this request too. */
export const keepsProfiles = ({ config, connection }: SlidingRequest): boolean =>
  connection.profiles === profilesFollowedBy(config);

const format = (update: ProfileUpdate | null): object | null =>
  update && {
    updated: update.updated.length > 0 ? Object.fromEntries(update.updated) : undefined,
    removed: update.removed.length > 0 ? update.removed : undefined,
  };

/** Begins the extension in a first batch. Changes come from every room, whatever its scope. */
export function readProfiles(request: SlidingRequest): Query<ReadProfiles | undefined> {
  const { config } = request;
  if (!config.profiles) return known(undefined);
  const isFirst = !keepsProfiles(request);
  const isFresh = (plan: SlidingPlan): boolean =>
    plan.section === "join" &&
    inScope(config.profiles, plan) &&
    (isFirst || !plan.sent?.hasProfiles);
  return readProfileUpdates({
    ...request,
    fields: config.profiles.fields,
    isFirst,
    isLazy: loadsLazily(config),
    format,
  }).map((finish) => async (changed, plans, ignored) => {
    const fresh = plans.filter(isFresh).map(({ room }) => room);
    const users = await finish({ changed, fresh, ignored });
    return users && { body: streamObject({ users }), hasNews: true };
  });
}
