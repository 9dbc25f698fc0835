import * as fc from "fast-check";
import { inject } from "vitest";
import { MatrixError } from "../../../src/protocol/errors.ts";
import { parseJson } from "../../../src/protocol/json.ts";

declare module "vitest" {
  interface ProvidedContext {
    fuzzing: { seed: number; runs: number };
  }
}

const { seed, runs } = inject("fuzzing");

export const isLongRun = runs > 1;

/** fast-check's settings for `count` inputs, or for a multiple of that. A failure prints its seed. */
export const seeded = (count: number) => ({ seed, numRuns: count * runs });

export const holds = <Input>(
  inputs: fc.Arbitrary<Input>,
  check: (input: Input) => unknown,
  count = 60,
) =>
  fc.assert(
    fc.asyncProperty(inputs, async (input) => {
      await check(input);
    }),
    { ...seeded(count), endOnFailure: true },
  );

/** What a parser returns, or `undefined` if it refuses with one of these codes. */
export async function outcomeOf<Result>(parse: () => Result, refusals: string[] = []) {
  try {
    return await parse();
  } catch (error) {
    if (!(error instanceof MatrixError)) throw error;
    const { status, body } = error.refusal;
    if (status < 500 && refusals.includes(body.errcode ?? body.error)) return undefined;
    throw error;
  }
}

const oddJson = fc.oneof(
  fc.jsonValue({ maxDepth: 2 }).map((value) => JSON.stringify(value)),
  fc.constantFrom("null", "[]", "{}", '""', "1.0", "1e400", "[null]", '{"__proto__":{"a":1}}'),
  fc.constantFrom('"constructor"', '{"toString":1}', "-1", "9007199254740992"),
);

const pathsIn = (value: unknown): string[][] =>
  typeof value === "object" && value !== null
    ? Object.entries(value).flatMap(([key, inner]) => [
        [key],
        ...pathsIn(inner).map((path) => [key, ...path]),
      ])
    : [];

/** The example, with other JSON or nothing in one place, as a request's exact body would have it. */
export const jsonLike = (example: object) =>
  fc.tuple(fc.constantFrom(...pathsIn(example)), fc.option(oddJson)).map(([path, odd]) => {
    const copy = structuredClone(example);
    const holder = path.slice(0, -1).reduce((inner, key) => inner[key], copy);
    holder[path.at(-1)!] = odd === null ? undefined : parseJson(odd);
    return parseJson(JSON.stringify(copy));
  });
