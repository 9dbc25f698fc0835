import type * as z from "zod";

/** A field that may be absent. Some clients write an absent field as null. */
export const optional = <Value>(
  schema: z.ZodType<Value>,
): z.ZodOptional<z.ZodType<Value | undefined>> =>
  schema
    .nullable()
    .transform((value) => value ?? undefined)
    .optional();
