import * as fc from "fast-check";
import { expect, test } from "vitest";
import { JsonSplitter } from "../../src/protocol/json-splitter.ts";
import { seeded } from "./parsers/inputs.ts";

const SEEDED = seeded(300);
const LONGEST_PART = 262_144;

function split(text: string, cuts: number[] = []) {
  const edges = cuts.map((cut) => cut % (text.length + 1)).toSorted((a, b) => a - b);
  const splitter = new JsonSplitter();
  const parts = [0, ...edges].flatMap((from, index) =>
    splitter.push(text.slice(from, edges[index])),
  );
  return { parts, complete: splitter.isComplete };
}

const cuts = fc.array(fc.nat(), { maxLength: 30 });
const awkward = fc.string({ unit: fc.constantFrom(...Array.from('"\\{}[],: \n/aé😀')) });
const space = fc.constantFrom("", "", " ", "\r\n\t");
const escapeAll = (text: string) =>
  `"${text.replaceAll(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)}"`;

const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(awkward, fc.integer(), fc.boolean(), fc.constant(null)),
    fc.array(tie("value"), { maxLength: 3 }),
    fc.dictionary(awkward, tie("value"), { maxKeys: 3 }),
  ),
}));

/** An object's text, spelt in any legal way, with the parts that it holds. */
const documents = fc
  .tuple(fc.array(fc.tuple(awkward, fc.boolean(), value, fc.nat(2)), { maxLength: 5 }), space)
  .map(([members, gap]) => {
    const written = members.map(([field, escaped, held, indent]) => {
      const items = (Array.isArray(held) ? held : [held]).map((item) =>
        JSON.stringify(item, null, indent),
      );
      const joined = items.join(`${gap},${gap}`);
      const key = escaped ? escapeAll(field) : JSON.stringify(field);
      return {
        text: [key, ":", Array.isArray(held) ? `[${gap}${joined}${gap}]` : joined].join(gap),
        parts: items.map((text) => ({ field, text })),
      };
    });
    return {
      text: `${gap}{${gap}${written.map(({ text }) => text).join(`${gap},${gap}`)}${gap}}`,
      parts: written.flatMap(({ parts }) => parts),
    };
  });

test("any cut of any object gives its parts, in their exact text", async () => {
  const property = fc.property(documents, cuts, ({ text, parts }, at) => {
    expect(JSON.parse(text)).toBeTypeOf("object");
    expect(split(text, at)).toEqual({ parts, complete: true });
    expect(split(text, [...Array(text.length).keys()])).toEqual({ parts, complete: true });
  });
  await fc.assert(property, SEEDED);
});

test("an object that is cut short is incomplete, and gives no half of a part", async () => {
  const property = fc.property(documents, fc.nat(), ({ text, parts }, length) => {
    const found = split(text.slice(0, length % text.length));
    expect(found).toEqual({ parts: parts.slice(0, found.parts.length), complete: false });
  });
  await fc.assert(property, SEEDED);
});

test("junk throws nothing, and reads the same however it is cut", async () => {
  const property = fc.property(awkward, awkward, cuts, (one, two, at) => {
    for (const text of [one, `{${one}`, `{"a":[${one}${two}]}`]) {
      expect(split(text, at)).toEqual(split(text));
    }
  });
  await fc.assert(property, SEEDED);
});

test.for([
  "",
  "}",
  "]",
  '[200,{"a":1}]',
  '"{}"',
  "<p>{}</p>",
  '{"a":1]',
  '{"a":[1}}',
  '{"a":["b":1]}',
])("%j is not a complete object", (text) => {
  expect(split(text).complete).toBe(false);
});

test("numbers keep their spelling, and nothing after the object is read", () => {
  expect(split('{"a":[1.0,9007199254740993]}{"b":1}').parts).toEqual([
    { field: "a", text: "1.0" },
    { field: "a", text: "9007199254740993" },
  ]);
});

test("an over-long part is skipped, and its neighbours are kept", async () => {
  const lengths = fc.constantFrom(
    LONGEST_PART - 1,
    LONGEST_PART,
    LONGEST_PART + 1,
    2 * LONGEST_PART,
  );
  const property = fc.property(lengths, space, cuts, (length, gap, at) => {
    const long = `"${'\\"],'.repeat(100).padEnd(length - 2 - gap.length, "x")}"`;
    const { parts, complete } = split(`{"a":[1,${gap}${long},2],"b":3}`, at);
    const kept = length <= LONGEST_PART ? [long.length] : [];
    expect(parts.map(({ text }) => text.length)).toEqual([1, ...kept, 1, 1]);
    expect(complete).toBe(true);
  });
  await fc.assert(property, seeded(20));
});
