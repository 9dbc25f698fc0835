// How much each store holds, and how long the database's room will last.
import type { Server } from "../../core/server/server.ts";
import { MEGABYTE } from "../../platform/limits/media.ts";
import { ADMIN_LIMITS } from "../../platform/limits/operations.ts";
import { logFailure } from "../../platform/log.ts";
import { measureKeySegments } from "../../store/e2ee/key-segments.ts";
import { readDatabaseBytes } from "../../store/operations/activity.ts";
import { isOutOfMovableHistory, measureSegments } from "../../store/segments/segments.ts";
import { describeIndex, type IndexSummary } from "../search/open-index.ts";
import { targetMegabytes } from "../../core/segments/move-history.ts";
import { type Activity, today } from "./activity.ts";

const { databaseBytes: LIMIT } = ADMIN_LIMITS;

/** The most that stays in D1 for each moved event, as the growth benchmark checks. */
const BYTES_LEFT_BY_MESSAGE = 80;

/** There is a warning once the database is this full, or on course to fill within these days. */
const WARNING_SHARE = 0.7;
const WARNING_DAYS = 90;

export type StorageWarning = "filling" | "nearly_full" | "nothing_movable";

export interface Storage {
  bytes: number;
  targetBytes: number;
  /** The days until D1 is full. Undefined if it is not growing. */
  daysLeft: number | undefined;
  /** The gravest first. */
  warnings: StorageWarning[];
}

export interface OtherStores {
  /** The history in R2, without the old versions of segments that are kept for a rollback. */
  moved: Record<"segments" | "events" | "bytes", number>;
  /** The same for backed-up keys. */
  movedKeys: Record<"segments" | "keys" | "bytes", number>;
  /** Undefined if the search database does not answer. */
  search: IndexSummary | undefined;
}

/**
 * Up to `ceiling` the database grows as it has. Beyond it history moves, so it grows by what each
 * message leaves behind, or by as much as it has been growing there if that is more.
 */
function daysUntilFull(bytes: number, ceiling: number, activity: Activity): number | undefined {
  const [oldest] = activity.recorded;
  const messages = activity.days.reduce((sum, day) => sum + day.messages, 0);
  const days = oldest ? today() - oldest.day : 0;
  const growthAbove = (floor: number): number =>
    oldest && days > 0
      ? (Math.max(bytes, floor) - Math.max(oldest.databaseBytes, floor)) / days
      : 0;
  const daysFor = (room: number, growth: number): number =>
    room <= 0 ? 0 : room / Math.max(0, growth);
  // A server's first day shows no growth yet, so the room below the ceiling is not counted.
  const below = days > 0 ? daysFor(ceiling - bytes, growthAbove(-Infinity)) : 0;
  const leftBehind = (messages * BYTES_LEFT_BY_MESSAGE) / Math.max(1, days);
  const above = daysFor(
    LIMIT - Math.max(bytes, ceiling),
    Math.max(leftBehind, growthAbove(ceiling)),
  );
  const isUnknown = days === 0 && ceiling === LIMIT;
  return isUnknown || below + above === Infinity ? undefined : Math.floor(below + above);
}

export async function readOtherStores(server: Server): Promise<OtherStores> {
  const [moved, movedKeys, search] = await Promise.all([
    measureSegments(server.db),
    measureKeySegments(server.db),
    describeIndex(server).catch((error: unknown) => {
      logFailure("measuring the search index failed", error);
      return undefined;
    }),
  ]);
  return { moved, movedKeys, search };
}

export async function readStorage(server: Server, activity: Activity): Promise<Storage> {
  const [bytes, isExhausted] = await server.db.batch([
    readDatabaseBytes(),
    isOutOfMovableHistory(),
  ]);
  const targetBytes = targetMegabytes(server) * MEGABYTE;
  const isStuck = isExhausted && bytes > targetBytes;
  // With nothing left to move, all of the database's growth counts.
  const daysLeft = daysUntilFull(bytes, isStuck ? 0 : targetBytes, activity);
  const warnings: StorageWarning[] = [];
  if (daysLeft !== undefined && daysLeft <= WARNING_DAYS) warnings.push("filling");
  if (bytes >= WARNING_SHARE * LIMIT) warnings.push("nearly_full");
  if (isStuck) warnings.push("nothing_movable");
  return { bytes, targetBytes, daysLeft, warnings };
}

/** Says how the database is filling, if that is grave. */
export function describeFilling({ bytes, daysLeft = 0, warnings }: Storage): string | undefined {
  const outcome = "A full database takes no more messages.";
  if (warnings.includes("filling"))
    return `At its present growth, the database will be full in about ${Math.max(2, daysLeft)} days. ${outcome}`;
  if (!warnings.includes("nearly_full")) return undefined;
  return `The database is ${Math.floor((100 * bytes) / LIMIT)}% full. ${outcome}`;
}

export const monthsLeft = ({ daysLeft }: Storage): number | undefined =>
  daysLeft === undefined ? undefined : Math.floor(daysLeft / (365 / 12));
