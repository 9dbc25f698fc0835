// Words an import's outcome for the terminal.
import type { Outcome } from "./convert.ts";

/** Dollars a month for each gigabyte beyond what the Workers Paid plan includes. */
const PRICES = { d1: { included: 5, each: 0.75 }, r2: { included: 10, each: 0.015 } };

const costOf = (bytes: number, { included, each }: typeof PRICES.d1): number =>
  Math.max(bytes / 1e9 - included, 0) * each;

const whole = (count: number): string => count.toLocaleString("en");

const megabytes = (bytes: number): string =>
  `${(bytes / 1e6).toLocaleString("en", { maximumSignificantDigits: 3 })} MB`;

const section = (heading: string, lines: string[]): string[] =>
  lines.length > 0 ? [heading, ...lines.map((line) => `  ${line}`), ""] : [];

export function summarise(
  { moved, omissions, notes, databaseBytes, fileBytes, scratchBytes }: Outcome,
  { isCheck }: { isCheck: boolean },
): string[] {
  const cost = costOf(databaseBytes, PRICES.d1) + costOf(fileBytes, PRICES.r2);
  const present = moved.filter(({ count }) => count > 0);
  const width = Math.max(...present.map(({ count }) => whole(count).length));
  return [
    ...section(
      isCheck ? "Would move:" : "Moved:",
      present.map(({ subject, count }) => `${whole(count).padStart(width)} ${subject}`),
    ),
    ...section(
      isCheck ? "Would stay behind:" : "Stayed behind:",
      omissions.map(({ subject, reason, count, examples }) => {
        const list = `${examples.join(", ")}${count > examples.length ? ", …" : ""}`;
        return `${whole(count)} ${subject}, because ${reason}${examples.length > 0 ? ` (${list})` : ""}`;
      }),
    ),
    ...section("Note:", notes),
    ...section("Size:", [
      `${megabytes(databaseBytes)} in D1, and ${megabytes(fileBytes)} of media and old history in R2.`,
      `On Cloudflare, storing that adds $${cost.toFixed(2)} a month to the Workers Paid plan.`,
      ...(isCheck ? [`The import needs up to ${megabytes(scratchBytes)} of scratch space.`] : []),
    ]),
  ];
}
