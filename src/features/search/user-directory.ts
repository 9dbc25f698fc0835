// https://spec.matrix.org/v1.19/client-server-api/#user-directory
import type { Server } from "../../core/server/server.ts";
import { PAGE_LIMITS } from "../../platform/limits/pages.ts";
import { SEARCH_LIMITS } from "../../platform/limits/search.ts";
import { isMxcUri, type UserId } from "../../protocol/identifiers.ts";
import { textOrNothing } from "../../protocol/json.ts";
import { parseTerms, scoreOf, type Term } from "../../protocol/words.ts";
import { pagesOf } from "../../store/database/in-pages.ts";
import { matchMembers } from "../../store/search/search-index.ts";
import {
  findVisibleMembers,
  findVisibleUsers,
  type DirectoryUser,
  listMembersAmong,
  scanLocalCandidates,
} from "../../store/search/user-directory.ts";
import type { Viewer } from "../../store/timeline/event-views.ts";
import { searchDatabase } from "./open-index.ts";
import { updateBeforeSearch } from "./update-index.ts";

/** How many of the best matching local users are checked for whether the searcher may find them. */
const LOCAL_USERS_CHECKED = 1000;

type Entry = { user_id: UserId; display_name?: string; avatar_url?: string };

/** `shared` if the searcher is in a room with them. */
type Found = DirectoryUser & { shared: boolean };

const entryOf = ({ userId, name, avatar }: DirectoryUser): Entry => ({
  user_id: userId,
  display_name: textOrNothing(name) || undefined,
  avatar_url: isMxcUri(avatar) ? avatar : undefined,
});

const scoreFor = (terms: readonly Term[], { userId, name }: DirectoryUser): number =>
  scoreOf(terms, `${userId} ${textOrNothing(name) ?? ""}`);

/** Local users are matched by their profiles, and never by a per-room display name. */
async function findLocal(
  { db, settings }: Server,
  viewer: Viewer,
  terms: readonly Term[],
): Promise<Found[]> {
  const tokens = terms.flatMap((term) => term.tokens);
  let candidates: (DirectoryUser & { userKey: number; score: number })[] = [];
  for await (const people of scanLocalCandidates(db, tokens)) {
    const scored = people.map((person) => ({ ...person, score: scoreFor(terms, person) }));
    candidates = [...candidates, ...scored.filter(({ score }) => score > 0)]
      .sort((a, b) => b.score - a.score)
      .slice(0, LOCAL_USERS_CHECKED);
  }
  const keys = candidates.map(({ userKey }) => userKey);
  const [visible, members] = await Promise.all([
    findVisibleUsers(db, viewer, keys),
    settings.USER_DIRECTORY === "all" ? db.run(listMembersAmong(keys)) : new Array<number>(),
  ]);
  return candidates
    .filter(({ userKey }) => visible.has(userKey) || members.includes(userKey))
    .map((person) => ({ ...person, shared: visible.get(person.userKey) === true }));
}

/**
 * A remote user is matched by their display name in a public or world-readable room, or else in a
 * room that they share with the searcher.
 */
async function findRemote(
  server: Server,
  viewer: Viewer,
  terms: readonly Term[],
): Promise<Found[]> {
  const keys = await searchDatabase(server).run(matchMembers(terms, SEARCH_LIMITS.candidates));
  const joins = [];
  for (const some of pagesOf(keys, PAGE_LIMITS.eventsViewed)) {
    joins.push(...(await server.db.run(findVisibleMembers(viewer, some))));
  }
  // The index may still have the name in a join that was redacted a moment ago.
  const matching = joins.filter((join) => scoreFor(terms, join) > 0);
  return [...Map.groupBy(matching, ({ userId }) => userId).values()].flatMap((own) => {
    const best = own.find(({ open }) => open) ?? own[0];
    return best ? { ...best, shared: own.some(({ shared }) => shared) } : [];
  });
}

export async function searchUsers(
  server: Server,
  viewer: Viewer,
  { search, limit }: { search: string; limit: number },
): Promise<{ results: Entry[]; limited: boolean }> {
  const terms = parseTerms(search, { maxTokens: SEARCH_LIMITS.tokens, shortestPrefix: 1 });
  if (terms.length === 0) return { results: [], limited: false };
  const { cursor, isBehind } = await updateBeforeSearch(server);
  const found = await Promise.all([
    findLocal(server, viewer, terms),
    findRemote(server, viewer, terms),
  ]);
  const ranked = found
    .flat()
    .map((person) => ({
      entry: entryOf(person),
      isExact: person.userId === search.trim(),
      rank: scoreFor(terms, person) * (person.shared ? 2 : 1),
    }))
    .sort(
      (a, b) =>
        Number(b.isExact) - Number(a.isExact) ||
        b.rank - a.rank ||
        detailOf(b.entry) - detailOf(a.entry) ||
        (a.entry.user_id < b.entry.user_id ? -1 : 1),
    );
  return {
    results: ranked.slice(0, limit).map(({ entry }) => entry),
    limited: ranked.length > limit || isBehind || cursor.older !== undefined,
  };
}

const detailOf = (entry: Entry): number => Object.values(entry).filter(Boolean).length;
