// A backup's keys are in order of room, and then of session. These name stretches of that order.
import { byCodePoint } from "../../protocol/canonical-json.ts";
import { type Sql, sql } from "../database/sql.ts";

export interface KeyId {
  roomId: string;
  sessionId: string;
}

/** A whole backup, one room of it, or one session of that room. */
export type Scope = Partial<KeyId>;

/** The order in which SQLite sorts the two IDs. */
export const compareKeys = (a: KeyId, b: KeyId): number =>
  byCodePoint(a.roomId, b.roomId) || byCodePoint(a.sessionId, b.sessionId);

export const nameOfKey = ({ roomId, sessionId }: KeyId): string =>
  JSON.stringify([roomId, sessionId]);

export const isInScope = (key: KeyId, scope: Scope): boolean =>
  key.roomId === (scope.roomId ?? key.roomId) &&
  key.sessionId === (scope.sessionId ?? key.sessionId);

/** The lowest IDs that a key in the scope can have. */
export const firstIn = ({ roomId = "", sessionId = "" }: Scope): KeyId => ({ roomId, sessionId });

/** The lowest IDs that come after these. */
export const justAfter = ({ roomId, sessionId }: KeyId): KeyId => ({
  roomId,
  sessionId: `${sessionId}\0`,
});

/** Two values that no key in the scope comes before. */
export function startOf(scope: Scope): Sql {
  const { roomId, sessionId } = firstIn(scope);
  return sql`${roomId}, ${sessionId}`;
}

/** Two values that no key in the scope comes after. SQLite sorts a blob after all text. */
export const endOf = ({ roomId, sessionId }: Scope): Sql =>
  sql`coalesce(${roomId}, x''), coalesce(${sessionId}, x'')`;
