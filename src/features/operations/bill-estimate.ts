// Estimates a month's bill. A Worker cannot read Cloudflare's meters, and counting every request
// would itself cost writes. So usage is inferred from what upkeep counts anyway.
import type { Server } from "../../core/server/server.ts";
import { DAY_MS } from "../../platform/durations.ts";
import {
  type Amounts,
  chargeOf,
  DAYS_BILLED,
  type Item,
  priceMonth,
} from "../../platform/prices.ts";
import { readMediaTotals } from "../../store/media/media-views.ts";
import { measureAudience } from "../../store/operations/activity.ts";
import { type Activity, today } from "./activity.ts";

/** The month is taken to be like this many days before today, and today. */
const RECENT_DAYS = 7;

/**
 * What is used by one person who is online for an hour, and by one message for each of its readers.
 * These are the idle server's counts and the team's, from docs/measurements/cost.md.
 */
const RATES = {
  "Worker requests": { hour: 120, delivery: 7.25 },
  "Worker CPU, ms": { hour: 600, delivery: 36.25 },
  "Object requests": { hour: 138, delivery: 10 },
  "Object duration, GB-s": { hour: 0.23, delivery: 0.092 },
  "D1 rows read": { hour: 1310, delivery: 860 },
  "D1 rows written": { hour: 42, delivery: 4.7 },
  "Object rows written": { hour: 0, delivery: 4 },
} satisfies Partial<Record<Item, object>>;

export interface Estimate {
  /** With the plan. */
  dollars: number;
  messagesPerDay: number;
  /** How many of this server's people read a typical message. */
  readers: number;
  /** How many people are online, on average over the day and the night. */
  online: number;
}

/** `r2Bytes` leaves out files, which are added here. */
export async function estimateBill(
  { db }: Server,
  { days, recorded }: Activity,
  { d1Bytes, r2Bytes }: Record<"d1Bytes" | "r2Bytes", number>,
): Promise<Estimate> {
  const firstDay = Math.max(today() - RECENT_DAYS, recorded[0]?.day ?? today());
  const since = firstDay * DAY_MS;
  const [readers, media] = await Promise.all([
    db.run(measureAudience(Date.now() - RECENT_DAYS * DAY_MS)),
    readMediaTotals(db),
  ]);
  const messages = sum(days.filter(({ start }) => start >= since).map((day) => day.messages));
  const messagesPerDay = messages / Math.max(1, (Date.now() - since) / DAY_MS);
  const recent = recorded.filter(({ day }) => day >= firstDay);
  const online =
    sum(recent.map((day) => day.online)) / Math.max(1, sum(recent.map((day) => day.looks)));

  const hours = online * 24 * DAYS_BILLED;
  const deliveries = messagesPerDay * readers * DAYS_BILLED;
  const used = Object.entries(RATES).map(([item, { hour, delivery }]) => [
    item,
    hours * hour + deliveries * delivery,
  ]);
  const lines = priceMonth({
    ...(Object.fromEntries(used) as Amounts),
    "D1 storage, GB": d1Bytes / 1e9,
    "R2 storage, GB": (r2Bytes + media.storedBytes) / 1e9,
  });
  return { dollars: chargeOf(lines), messagesPerDay, readers, online };
}

const sum = (numbers: readonly number[]): number => numbers.reduce((one, other) => one + other, 0);
