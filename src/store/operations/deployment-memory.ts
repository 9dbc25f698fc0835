// What the deployment's Durable Object remembers about D1. Time Travel does not roll this back.
import { BACKUP_LIMITS } from "../../platform/limits/backup.ts";
import type { EventId, UserId } from "../../protocol/identifiers.ts";
import type { Identity } from "../auth/linked-identities.ts";
import type { TokenLimits } from "../auth/registration-tokens.ts";
import type { OldKey } from "../server/server.ts";

/** Who could use an account, and for what, just after that changed. Each flag is 0 or 1. */
export interface AccountAccess {
  kind: "account";
  id: UserId;
  passwordHash: string | null;
  admin: number;
  /** Also set if the account was deactivated. */
  locked: number;
  suspended: number;
  shadowBanned?: number;
  /** The devices that were left. */
  deviceKeys: number[];
  /** The key of the server's newest device. The record says nothing about later ones. */
  lastDeviceKey: number;
  /** The email addresses that were left, and the issuers of the providers that were still linked. */
  addresses: string[];
  issuers: string[];
}

/** A new account, with the password and linked identities that it began with. */
export interface Registration {
  kind: "registration";
  id: UserId;
  passwordHash: string | null;
  identities: Identity[];
}

/** A device whose tokens were replaced by a new login. The ID is its key. */
export interface ReplacedLogin {
  kind: "login";
  id: number;
}

/**
 * An application service's token just after it was replaced, or null once the service is removed.
 */
export interface AppserviceAccess {
  kind: "bridge";
  id: string;
  asTokenHash: string | null;
}

/** An invitation's limits just after they changed, or null once it has been deleted. */
export interface InvitationAccess {
  kind: "invitation";
  id: string;
  limits: TokenLimits | null;
}

/** A scoped token that has been revoked. The ID is its hash. */
interface RevokedToken {
  kind: "scoped-token";
  id: string;
}

/** A delayed event that has been sent or cancelled. */
export interface FinalisedDelay {
  kind: "delay";
  id: string;
  eventId: EventId | null;
}

/** The public halves of the server's signing keys, just after one was replaced. */
export interface PublishedKeys {
  kind: "keys";
  id: "signing";
  current: Omit<OldKey, "expiredAt">;
  old: OldKey[];
}

/** A token of the operator's that works once, and has been used. The ID is its hash. */
export interface SpentToken {
  kind: "spent";
  id: string;
}

/** A change that a rollback must not undo. A later one with the same kind and ID replaces it. */
export type LastingChange =
  | AccountAccess
  | Registration
  | ReplacedLogin
  | AppserviceAccess
  | InvitationAccess
  | RevokedToken
  | FinalisedDelay
  | PublishedKeys
  | SpentToken;

const POSITION = "position";

export class DeploymentMemory {
  readonly #storage: DurableObjectStorage;

  constructor(storage: DurableObjectStorage) {
    this.#storage = storage;
    storage.sql.exec(`CREATE TABLE IF NOT EXISTS lasting_changes (
      key TEXT PRIMARY KEY, position INTEGER NOT NULL, made_at INTEGER NOT NULL, json TEXT NOT NULL
    ) STRICT, WITHOUT ROWID`);
    storage.sql.exec(
      "CREATE INDEX IF NOT EXISTS lasting_changes_by_age ON lasting_changes (made_at)",
    );
  }

  /** Notes that the stream has reached a position, and returns the highest that it ever has. */
  notePosition(position: number): number {
    const highest = this.#storage.kv.get<number>(POSITION) ?? 0;
    if (position > highest) this.#storage.kv.put(POSITION, position);
    return Math.max(position, highest);
  }

  addChange(change: LastingChange, position: number): void {
    const now = Date.now();
    this.#storage.sql.exec(
      "DELETE FROM lasting_changes WHERE made_at < ?",
      now - BACKUP_LIMITS.timeTravelMs,
    );
    this.#storage.sql.exec(
      `INSERT INTO lasting_changes VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE
       SET position = excluded.position, made_at = excluded.made_at, json = excluded.json
       WHERE position <= excluded.position`,
      `${change.kind} ${change.id}`,
      position,
      now,
      JSON.stringify(change),
    );
  }

  /** The changes that a database at this position lacks. Those that end no access come last. */
  listChangesAfter(position: number): LastingChange[] {
    return this.#storage.sql
      .exec<{ json: string }>(
        `SELECT json FROM lasting_changes WHERE position > ?
         ORDER BY key GLOB 'delay *', key GLOB 'registration *' LIMIT ?`,
        position,
        BACKUP_LIMITS.lastingChanges,
      )
      .toArray()
      .map(({ json }) => JSON.parse(json) as LastingChange);
  }
}
