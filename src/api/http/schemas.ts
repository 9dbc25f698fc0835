import * as z from "zod";
import {
  isRoomAlias,
  isRoomId,
  isUserId,
  type RoomAlias,
  type RoomId,
  type UserId,
} from "../../protocol/identifiers.ts";
import { isJsonObject } from "../../protocol/json.ts";

export { optional } from "../../protocol/optional-field.ts";

/** Any JSON object. Its content is read from the call's `exactBody`. */
export const anyObject = z.object({});

export const userId = z.custom<UserId>(isUserId, "Expected a user ID");
export const roomAlias = z.custom<RoomAlias>(isRoomAlias, "Expected a room alias");
export const roomId = z.custom<RoomId>(isRoomId, "Expected a room ID");

/** A whole number in a query string, lowered to `max` if it is larger. */
export const count = (max: number): z.ZodType<number, string> =>
  z
    .string()
    .regex(/^\d+$/, "Expected a whole number")
    .transform((digits) => Math.min(Number(digits), max));

/** A boolean in a query string. Python clients write `True`. */
export const flag = z.stringbool({ truthy: ["true"], falsy: ["false"] });

/** Parses a JSON object into a Map. A Zod record would lose a device whose ID is `__proto__`. */
export const mapOf = <Key, Value>(
  key: z.ZodType<Key>,
  value: z.ZodType<Value>,
): z.ZodType<Map<Key, Value>> =>
  z.preprocess(
    (input) => (isJsonObject(input) ? new Map(Object.entries(input)) : input),
    z.map(key, value, "Expected an object"),
  );
