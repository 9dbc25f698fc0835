// Storage allowances. Each is a token bucket of bytes, stored as the time when it is full again.

import { DAY_MS } from "../../platform/durations.ts";
import { ALLOWANCES } from "../../platform/limits/storage.ts";
import { each, known, type Query, type Sql, sql, together } from "../database/sql.ts";

/** A server that has been storing here for this long may use the reserve that all servers share. */
const ESTABLISHED_MS = 7 * DAY_MS;

type Kind = keyof typeof ALLOWANCES;

/** Whose allowance a write counts against. It crosses RPC, so it is plain data. */
export interface Payer {
  holder: string;
  kind: Exclude<Kind, "servers">;
  /**
   * The write is refused once the `allowance` is spent, or once its `reserve` is too. An `unchecked`
   * write spends the allowance and is never refused. An `exempt` one only adds to the holder's total.
   */
  limit: "allowance" | "reserve" | "unchecked" | "exempt";
}

export interface Charge {
  payer: Payer;
  bytes: number;
}

/** How long an allowance takes to refill by `bytes`. */
const refillMs = (kind: Kind, bytes: number): number =>
  Math.ceil((bytes * DAY_MS) / ALLOWANCES[kind].perDay);

const burstMs = (kind: Kind): number => refillMs(kind, ALLOWANCES[kind].burst);

const isChecked = ({ limit }: Payer): boolean => limit === "allowance" || limit === "reserve";

function waitsOf(payers: readonly Payer[]): Sql {
  const now = Date.now();
  const rows = payers.map(({ holder, kind, limit }) => ({
    holder,
    kind,
    latestFullAt: now + burstMs(kind) * (limit === "reserve" ? 2 : 1),
  }));
  const isEstablished = sql`own.since <= ${now - ESTABLISHED_MS}`;
  const sharedWait = sql`
    SELECT full_at - ${now} - ${burstMs("servers")} * iif(${isEstablished}, 2, 1)
    FROM allowances WHERE holder = '' AND kind = 'servers'`;
  return sql`
    SELECT key, max(coalesce(own.full_at - (value ->> 'latestFullAt'), 0),
        iif(value ->> 'kind' = 'server', coalesce((${sharedWait}), 0), 0)) AS wait
    FROM ${each(rows)} LEFT JOIN allowances AS own ON holder = value ->> 'holder'
      AND kind = value ->> 'kind'
    WHERE wait > 0`;
}

/** The payers who may store nothing now, each with the milliseconds until they may. */
export function findWaits(payers: readonly Payer[]): Query<Map<Payer, number>> {
  const checked = payers.filter(isChecked);
  if (checked.length === 0) return known(new Map());
  return waitsOf(checked)
    .all<{ key: number; wait: number }>()
    .map((rows) => new Map(rows.map(({ key, wait }) => [checked[key] as Payer, wait])));
}

/** Holds unless one of the payers has to wait. */
export function noneMustWait(payers: readonly Payer[]): Sql {
  const checked = payers.filter(isChecked);
  return checked.length === 0 ? sql`TRUE` : sql`NOT EXISTS (${waitsOf(checked)})`;
}

/**
 * Writes one row for each allowance, however many of the charges are against it. An erased user, who
 * is still leaving their rooms, gets none.
 */
export function recordCharges(charges: readonly Charge[], provided = sql`TRUE`): Query<unknown> {
  const rows = charges
    .filter(({ bytes }) => bytes > 0)
    .flatMap(({ payer: { holder, kind, limit }, bytes }) => {
      const own = { holder, kind, bytes, ms: limit === "exempt" ? 0 : refillMs(kind, bytes) };
      if (kind !== "server" || limit === "exempt") return [own];
      return [own, { holder: "", kind: "servers", bytes, ms: refillMs("servers", bytes) }];
    });
  if (rows.length === 0) return known(0);
  const now = Date.now();
  return sql`
    INSERT INTO allowances (holder, kind, since, bytes, full_at)
    SELECT value ->> 'holder', value ->> 'kind', ${now}, sum(value ->> 'bytes'),
      ${now} + sum(value ->> 'ms')
    FROM ${each(rows)} WHERE ${provided} AND NOT EXISTS (
      SELECT 1 FROM users WHERE user_id = value ->> 'holder' AND erased_position IS NOT NULL)
    GROUP BY 1, 2
    ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes,
      full_at = max(full_at, ${now}) + excluded.full_at - ${now}`.changes();
}

/** Returns the milliseconds that the payer must wait. If that is 0, the charge is made. */
export const chargeUnlessSpent = (charge: Charge): Query<number> =>
  together([
    findWaits([charge.payer]),
    recordCharges([charge], sql`NOT EXISTS (${waitsOf([charge.payer].filter(isChecked))})`),
  ]).map(([waits]) => waits.get(charge.payer) ?? 0);

export interface Usage {
  holder: string;
  kind: Kind;
  since: number;
  bytes: number;
  /** The part of the allowance that is spent. Above 1, its holder is being refused. */
  spent: number;
}

function readUsage(rows: Sql): Query<Usage[]> {
  return sql`SELECT holder, kind, since, bytes, full_at AS fullAt FROM ${rows}`
    .all<Omit<Usage, "spent"> & { fullAt: number }>()
    .map((found) =>
      found.map(({ fullAt, ...row }) => ({
        ...row,
        spent: Math.max(0, fullAt - Date.now()) / burstMs(row.kind),
      })),
    );
}

export const findUsage = (holder: string): Query<Usage[]> =>
  readUsage(sql`allowances WHERE holder = ${holder}`);

export const listUsage = (after: { holder: string; kind: string }, limit: number): Query<Usage[]> =>
  readUsage(sql`allowances WHERE (holder, kind) > (${after.holder}, ${after.kind})
                ORDER BY holder, kind LIMIT ${limit}`);
