import { chargeOf, PLAN_DOLLARS } from "../../src/platform/prices.ts";
import { ASSUMED, type Assumptions, bill, growthOf, listPriceOf, tallyMonth } from "./bill.ts";
import type { Part } from "./day.ts";
import { fateOf, historyIn, monthsUntil } from "./history.ts";

const HANDLERS_SHOWN = 20;
const FIFTH_YEAR = 60;

const VARIATIONS: Record<string, Partial<Assumptions>> = {
  "browsers' preflights": { preflights: true },
  "five years of history": { month: FIFTH_YEAR },
  "half the CPU": { cpuMs: ASSUMED.cpuMs / 2 },
  "twice the CPU": { cpuMs: ASSUMED.cpuMs * 2 },
  "objects awake three times as long": {
    handlerMs: ASSUMED.handlerMs * 3,
    callMs: ASSUMED.callMs * 3,
    fetchMs: ASSUMED.fetchMs * 3,
  },
  "a socket's closing billed as a request": { socketEventsPerRequest: 1 },
};

export const dollars = (amount: number): string => `$${amount.toFixed(2)}`;

const quantity = (amount: number): string =>
  amount.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

const table = (head: string[], rows: string[][]): string =>
  [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");

function describeGrowth(parts: readonly Part[]): string {
  const growth = growthOf(parts);
  if (!growth.events) return "No history is added.";
  const { moving, full } = monthsUntil(growth);
  const { d1Gb, searchGb, r2Gb } = historyIn(FIFTH_YEAR, growth);
  const tables = Object.entries(growth)
    .toSorted(([, one], [, other]) => other.bytes - one.bytes)
    .map(([name, { rows, bytes }]) => [name, quantity(rows), quantity(bytes / 1e6), fateOf(name)]);
  return [
    table(["Table", "Rows a month", "MB a month", "Then"], tables),
    "",
    moving ? `Moving starts in month ${moving}.` : "Nothing moves within a century.",
    `After five years D1 holds ${quantity(d1Gb)} GB, the search index ${quantity(searchGb)} GB, and R2 ${quantity(r2Gb)} GB.`,
    full ? `D1 is full after ${quantity(full / 12)} years.` : "D1 lasts over a century.",
  ].join("\n");
}

/** A month's bill, and how it moves with the assumptions, as Markdown. */
export function report(title: string, parts: readonly Part[]): string {
  const lines = bill(parts, ASSUMED);
  const totals = (name: string, some: readonly Part[], change = {}): string[] => {
    const varied = bill(some, { ...ASSUMED, ...change });
    return [name, dollars(listPriceOf(varied)), dollars(chargeOf(varied))];
  };
  return [
    `## ${title}`,
    table(
      ["Item", "A month", "Included", "At list prices", "Charged"],
      [
        ...lines.map(({ name, amount, included, listPrice, charge }) => [
          name,
          quantity(amount),
          quantity(included),
          dollars(listPrice),
          dollars(charge),
        ]),
        ["The plan", "", "", "", dollars(PLAN_DOLLARS)],
        ["Total", "", "", dollars(listPriceOf(lines)), dollars(chargeOf(lines))],
      ],
    ),
    table(
      ["With", "At list prices", "Charged"],
      [
        ...Object.entries(VARIATIONS).map(([name, change]) => totals(name, parts, change)),
        ...parts.map((part) => totals(`only ${part.name}`, [part])),
      ],
    ),
    describeGrowth(parts),
  ].join("\n\n");
}

/** Which handlers run up each count. */
export function detail(parts: readonly Part[]): string {
  const rows = Object.entries(tallyMonth(parts)).flatMap(([count, byHandler]) =>
    Object.entries(byHandler)
      .toSorted(([, one], [, other]) => other - one)
      .slice(0, HANDLERS_SHOWN)
      .map(([handler, amount]) => [count, handler, quantity(amount)]),
  );
  return table(["Count", "By", "A month"], rows);
}
