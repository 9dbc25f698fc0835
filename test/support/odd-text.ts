// Generators of text that is nearly right.
import * as fc from "fast-check";

const piece = fc.oneof(
  fc.constantFrom(...Array.from(" \t\n\r\0\"'\\/,;:=.*?_-+&%#@!$|^()[]{}<>0a9Zé😀ß")),
  fc.constantFrom("\u0301\u0316", "\uD800", "__proto__", "9".repeat(25), "%FF", "\r\n", "- ", "a:"),
  fc.string({ unit: "binary", minLength: 1, maxLength: 3 }),
);

/** Any text, but mostly an example with a few edits, which gets further into a parser. */
export function textLike(examples: string[]): fc.Arbitrary<string> {
  const edit = fc.tuple(fc.nat(), fc.nat(4), fc.oneof(piece, fc.constant("")));
  const edited = fc
    .tuple(fc.constantFrom(...examples), fc.array(edit, { maxLength: 3 }))
    .map(([example, edits]) =>
      edits.reduce((text, [place, cut, added]) => {
        const at = place % (text.length + 1);
        return text.slice(0, at) + added + text.slice(at + cut);
      }, example),
    );
  return fc.oneof({ arbitrary: edited, weight: 5 }, fc.string({ unit: piece }));
}

/** An example with one stretch repeated to fill `length`, which is what makes a pattern backtrack. */
export const pumped = (examples: string[], length: number) =>
  fc
    .tuple(fc.constantFrom(...examples), fc.nat(), fc.oneof(piece, fc.nat(9)), fc.boolean())
    .map(([example, place, repeated, endsWell]) => {
      const at = place % example.length;
      const unit = typeof repeated === "string" ? repeated : example.slice(at, at + 1 + repeated);
      const times = Math.floor((length - example.length) / Buffer.byteLength(unit));
      const end = endsWell ? example.slice(at) : "\0";
      const text = example.slice(0, at) + unit.repeat(times) + end;
      // A failure prints the recipe, not the text.
      return { example, at, unit, endsWell, text: () => text };
    });
