import * as z from "zod";
import { INSPECTION_LIMITS } from "../../../platform/limits/upkeep.ts";
import { count } from "../../schemas.ts";

export const paging = z.object({
  from: count(1e9).default(0),
  limit: count(INSPECTION_LIMITS.rows).default(100),
  dir: z.enum(["f", "b"]).optional(),
});

export const keyOf = <Table extends object>(table: Table): z.ZodType<keyof Table, string> =>
  z.enum(Object.keys(table)) as unknown as z.ZodType<keyof Table, string>;

/** Where the next page begins, if there is one. */
export const nextFrom = (
  { from, limit }: { from: number; limit: number },
  total: number,
): number | undefined => (from + limit < total ? from + limit : undefined);
