// https://github.com/matrix-org/matrix-spec-proposals/pull/4429
import type { SyncFilter } from "../../protocol/filters.ts";
import { known, type Query } from "../../store/database/sql.ts";
import type { SyncRoom } from "../../store/sync/sync-rooms.ts";
import { type ProfileUpdate, readProfileUpdates } from "./profile-updates.ts";
import { loadsMembersLazily, type SyncRequest } from "./request.ts";
import type { SectionResult } from "./section.ts";

export const profileFieldsOf = (filter: SyncFilter): string[] =>
  filter["org.matrix.msc4429.profile_fields"]?.ids ?? [];

/** A removed field is null, as is the whole profile of a user who has become a stranger. */
const format = (update: ProfileUpdate | null): object => ({
  profile_updates:
    update &&
    Object.fromEntries([...update.updated, ...update.removed.map((name) => [name, null] as const)]),
});

/**
 * The `users` section, for a filter that names profile fields. It is finished with the rooms that the
 * sync listed, since a filter on rooms does not narrow it.
 */
export function profilesSection(
  request: SyncRequest,
): Query<(rooms: readonly SyncRoom[], ignored: ReadonlySet<string>) => Promise<SectionResult>> {
  const { since, fullState } = request;
  const fields = profileFieldsOf(request.filter);
  if (fields.length === 0) return known(() => Promise.resolve({}));
  const isFirst = since === undefined || fullState;
  const isLazy = loadsMembersLazily(request);
  return readProfileUpdates({ ...request, fields, isFirst, isLazy, format }).map(
    (finish) => async (rooms, ignored) => {
      const fresh = rooms.filter(
        ({ membership, joinedSince }) => membership === "join" && (isFirst || joinedSince > since),
      );
      const users = await finish({ changed: rooms, fresh, ignored });
      return { fields: { "org.matrix.msc4429.users": users }, hasNews: users !== undefined };
    },
  );
}
