import { MINUTE_MS } from "../../platform/durations.ts";
import { randomToken } from "../../platform/random.ts";

/** The longest life that MSC4388 advises. The user may have to sign in to a browser within it. */
export const RENDEZVOUS_LIFE_MS = 5 * MINUTE_MS;
const MAX_SESSIONS = 1000;

/** One payload, which two devices take turns to replace. They encrypt it themselves. */
export type RendezvousSession = {
  id: string;
  data: string;
  /** Changes with each write. MSC4108 sends it as the ETag. */
  sequenceToken: string;
  modifiedAt: number;
  expiresAt: number;
};

export interface RendezvousWrite {
  data: string;
  /** The token of the payload that the writer last saw. */
  sequenceToken: string;
}

export interface WriteOutcome {
  /** The session as it now stands, whether or not the write was accepted. */
  session: RendezvousSession;
  isConflict: boolean;
}

const SCHEMA = `
  CREATE TABLE IF NOT EXISTS sessions (
    id TEXT NOT NULL UNIQUE,
    -- A hash of the address that made the session.
    creator TEXT NOT NULL,
    sequence_token TEXT NOT NULL,
    modified_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    data TEXT NOT NULL
  ) STRICT;`;

const COLUMNS = `id, data, sequence_token AS sequenceToken, modified_at AS modifiedAt,
                 expires_at AS expiresAt`;

/** The server's rendezvous sessions, in their object's storage. Nothing here awaits. */
export class RendezvousStore {
  readonly #sql: SqlStorage;

  constructor({ sql }: DurableObjectStorage) {
    this.#sql = sql;
    sql.exec(SCHEMA);
  }

  create(creator: string, data: string): RendezvousSession {
    if (this.sweep() >= MAX_SESSIONS) this.#makeRoom();
    const now = Date.now();
    return this.#sql
      .exec<RendezvousSession>(
        `INSERT INTO sessions (id, creator, sequence_token, modified_at, expires_at, data)
         VALUES (?, ?, ?, ?, ?, ?) RETURNING ${COLUMNS}`,
        randomToken(16),
        creator,
        randomToken(12),
        now,
        now + RENDEZVOUS_LIFE_MS,
        data,
      )
      .one();
  }

  find(id: string): RendezvousSession | undefined {
    return this.#sql
      .exec<RendezvousSession>(
        `SELECT ${COLUMNS} FROM sessions WHERE id = ? AND expires_at > ?`,
        id,
        Date.now(),
      )
      .toArray()[0];
  }

  /** A stale write of the present payload is a retry, which succeeds and changes nothing. */
  write(id: string, { data, sequenceToken }: RendezvousWrite): WriteOutcome | undefined {
    const found = this.find(id);
    if (!found) return undefined;
    if (sequenceToken !== found.sequenceToken)
      return { session: found, isConflict: data !== found.data };
    const updated = this.#sql.exec<RendezvousSession>(
      `UPDATE sessions SET data = ?, sequence_token = ?, modified_at = ? WHERE id = ?
       RETURNING ${COLUMNS}`,
      data,
      randomToken(12),
      Date.now(),
      id,
    );
    return { session: updated.one(), isConflict: false };
  }

  /** Returns the session that it deleted. */
  delete(id: string): RendezvousSession | undefined {
    const found = this.find(id);
    if (found) this.#sql.exec("DELETE FROM sessions WHERE id = ?", id);
    return found;
  }

  /** Deletes the sessions that have expired, and returns how many are left. */
  sweep(): number {
    this.#sql.exec("DELETE FROM sessions WHERE expires_at <= ?", Date.now());
    return this.#sql.exec<{ count: number }>("SELECT count(*) AS count FROM sessions").one().count;
  }

  /**
   * Ends the oldest session of the address that holds the most. Refusing the new one would let
   * strangers stop everybody's sign-in by keeping the store full.
   */
  #makeRoom(): void {
    this.#sql.exec(
      `DELETE FROM sessions WHERE rowid = (
         SELECT min(rowid) FROM sessions GROUP BY creator ORDER BY count(*) DESC, min(rowid) LIMIT 1)`,
    );
  }
}
