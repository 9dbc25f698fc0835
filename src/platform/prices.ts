// What the Workers Paid plan charges for a month, in December 2026. The console's estimate of the
// bill and the cost benchmark both use these prices.
// https://developers.cloudflare.com/workers/platform/pricing/
// https://developers.cloudflare.com/durable-objects/platform/pricing/

export const PLAN_DOLLARS = 5;
export const DAYS_BILLED = 30;
const M = 1e6;

interface Price {
  included: number;
  dollarsEach: number;
  /** What an object uses beyond the plan is rounded up to a whole unit. */
  unit?: number;
}

const PRICES = {
  "Worker requests": { included: 10 * M, dollarsEach: 0.3 / M },
  "Worker CPU, ms": { included: 30 * M, dollarsEach: 0.02 / M },
  "Object requests": { included: M, dollarsEach: 0.15 / M, unit: M },
  "Object duration, GB-s": { included: 400_000, dollarsEach: 12.5 / M, unit: M },
  "D1 rows read": { included: 25_000 * M, dollarsEach: 0.001 / M },
  "D1 rows written": { included: 50 * M, dollarsEach: 1 / M },
  "Object rows read": { included: 25_000 * M, dollarsEach: 0.001 / M, unit: M },
  "Object rows written": { included: 50 * M, dollarsEach: 1 / M, unit: M },
  "D1 storage, GB": { included: 5, dollarsEach: 0.75 },
  "Object storage, GB": { included: 5, dollarsEach: 0.2, unit: 1 },
  "KV reads": { included: 10 * M, dollarsEach: 0.5 / M },
  "KV writes": { included: M, dollarsEach: 5 / M },
  "R2 storage, GB": { included: 10, dollarsEach: 0.015 },
  "R2 reads": { included: 10 * M, dollarsEach: 0.36 / M },
  "R2 writes": { included: M, dollarsEach: 4.5 / M },
  "Log lines": { included: 20 * M, dollarsEach: 0.6 / M },
} satisfies Record<string, Price>;

export type Item = keyof typeof PRICES;

/** How much of each item is used in a month. */
export type Amounts = Partial<Record<Item, number>>;

export interface Line {
  name: Item;
  amount: number;
  included: number;
  /** In dollars, as if the plan included nothing. */
  listPrice: number;
  /** In dollars, for what the plan does not include. */
  charge: number;
}

export const priceMonth = (amounts: Amounts): Line[] =>
  (Object.entries(amounts) as [Item, number][]).map(([name, amount]) => {
    const { included, dollarsEach, unit }: Price = PRICES[name];
    const excess = Math.max(amount - included, 0);
    const charged = unit ? Math.ceil(excess / unit) * unit : excess;
    return {
      name,
      amount,
      included,
      listPrice: amount * dollarsEach,
      charge: charged * dollarsEach,
    };
  });

/** The whole bill in dollars, with the plan. */
export const chargeOf = (lines: readonly Line[]): number =>
  lines.reduce((total, { charge }) => total + charge, PLAN_DOLLARS);
