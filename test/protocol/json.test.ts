import { Buffer } from "node:buffer";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import { canonicalJson, hasOnlyCanonicalNumbers } from "../../src/protocol/canonical-json.ts";
import {
  isJsonObject,
  parseJson,
  parseJsonObject,
  parseUntrustedJson,
} from "../../src/protocol/json.ts";
import { seeded } from "./parsers/inputs.ts";
import { refusalOf } from "./refusal.ts";

const canonicalise = (text) => canonicalJson(parseJson(text));
const untrusted = (text, maxDepth = 10) => refusalOf(() => parseUntrustedJson(text, maxDepth));
const check = (arbitrary, predicate) => fc.assert(fc.property(arbitrary, predicate), seeded(300));

const depthOf = (value) =>
  typeof value === "object" && value !== null
    ? 1 + Math.max(0, ...Object.values(value).map(depthOf))
    : 0;

// https://spec.matrix.org/v1.19/appendices/#examples
describe("the spec's canonical JSON examples", () => {
  test.each([
    ["{}", "{}"],
    ['{ "one": 1, "two": "Two" }', '{"one":1,"two":"Two"}'],
    ['{\n "b": "2",\n "a": "1"\n}', '{"a":"1","b":"2"}'],
    ['{"b":"2","a":"1"}', '{"a":"1","b":"2"}'],
    [
      `{"auth": {"success": true, "mxid": "@john.doe:example.com", "profile": {
        "display_name": "John Doe", "three_pids": [
          {"medium": "email", "address": "john.doe@example.org"},
          {"medium": "msisdn", "address": "123456789"}]}}}`,
      '{"auth":{"mxid":"@john.doe:example.com","profile":{"display_name":"John Doe","three_pids":[{"address":"john.doe@example.org","medium":"email"},{"address":"123456789","medium":"msisdn"}]},"success":true}}',
    ],
    ['{ "a": "日本語" }', '{"a":"日本語"}'],
    ['{ "本": 2, "日": 1 }', '{"日":1,"本":2}'],
    ['{ "a": "\\u65E5" }', '{"a":"日"}'],
    ['{ "a": null }', '{"a":null}'],
  ])("%j", (text, expected) => expect(canonicalise(text)).toBe(expected));

  test("the values -0 and 1e10 are written as plain integers", () => {
    expect(canonicalJson({ a: -0, b: 1e10 })).toBe('{"a":0,"b":10000000000}');
  });

  // Synapse reads the text 1e10 as a float and refuses it, so tidying it would split a room.
  test("the text -0 is the integer 0, but the text 1e10 stays a float", () => {
    expect(parseJson("-0")).toBe(0);
    expect(canonicalise('{"a": -0, "b": 1e10}')).toBe('{"a":0,"b":10000000000.0}');
  });
});

describe("canonical JSON", () => {
  test("sorts by code point, not by UTF-16 unit or number", () => {
    expect(canonicalise('{"😀":1,"\\uffff":2,"9":3,"10":4,"":5}')).toBe(
      '{"":5,"10":4,"9":3,"\uffff":2,"😀":1}',
    );
  });

  test("escapes only what the grammar escapes", () => {
    expect(canonicalise(String.raw`"\u00e9\/\u0008\u000A\u000B\u001F\"\\\u007f\u2028"`)).toBe(
      '"é/\\b\\n\\u000b\\u001f\\"\\\\\u007f\u2028"',
    );
  });

  test("skips undefined members", () => {
    expect(canonicalJson({ a: undefined, b: 1, c: undefined })).toBe('{"b":1}');
  });

  test.each(["1", "1.5"])("treats special-looking keys as data, beside the number %s", (number) => {
    const text = `{"__proto__":{"a":${number}},"constructor":1,"x":{"rawJSON":"1","toJSON":2}}`;
    expect(canonicalise(text)).toBe(text);
  });
});

describe("numbers", () => {
  test.each([
    "1.0",
    "1.1",
    "-0.0",
    "1e999",
    "9007199254740992",
    "-9007199254740992",
    "123456789012345678901234567890",
  ])("%s keeps its text and is not canonical", (number) => {
    for (const text of [number, `[${number}]`, `[0,${number}]`, `{"a":{"b":${number}}}`]) {
      expect(canonicalise(text)).toBe(text);
      expect(hasOnlyCanonicalNumbers(parseJson(text))).toBe(false);
    }
  });

  // The right-hand sides are what Synapse hashes.
  test.each([
    ["1.50", "1.5"],
    ["1e2", "100.0"],
    ["1E+2", "100.0"],
    ["-0e0", "-0.0"],
    ["1e-999", "0.0"],
    ["0.0001", "0.0001"],
    ["0.00001", "1e-05"],
    ["-1.25E-7", "-1.25e-07"],
    ["1e15", "1000000000000000.0"],
    ["1e16", "1e+16"],
    ["1.5e300", "1.5e+300"],
    ["0.10000000000000000001", "0.1"],
  ])("the float %s is written as %s", (text, expected) => {
    expect(canonicalise(text)).toBe(expected);
    expect(hasOnlyCanonicalNumbers(parseJson(text))).toBe(false);
  });

  test.each([0, -1, 2 ** 53 - 1, 1 - 2 ** 53])("%d is an ordinary, canonical number", (number) => {
    const value = parseJson(`{"a": ${number}, "b": "at: 1.5"}`);
    expect(value).toEqual({ a: number, b: "at: 1.5" });
    expect(hasOnlyCanonicalNumbers(value)).toBe(true);
  });

  test.each([1.5, 2 ** 53, NaN, Infinity])("the value %d is not canonical", (number) => {
    expect(hasOnlyCanonicalNumbers({ a: [number] })).toBe(false);
  });
});

describe("objects", () => {
  test.each(["[]", "null", "1", "1.5", '"a"'])("%s is not one", (text) => {
    expect(isJsonObject(parseJson(text))).toBe(false);
    expect(() => parseJsonObject(text)).toThrow(TypeError);
  });

  test("stored text keeps its numbers", () => {
    expect(JSON.stringify(parseJsonObject('{"a":1.0}'))).toBe('{"a":1.0}');
  });
});

describe("untrusted JSON", () => {
  test.each(["", "{", '{"a":NaN}', '{"a":-Infinity}', "[1.5,]", "[01]", "{} {}"])(
    "%j is not JSON",
    (text) => expect(untrusted(text)).toBe("400 M_NOT_JSON"),
  );

  test.each(['"\\ud800"', '{"\\uDC00":1}', '[{"a":"\\ude00\\ud83d"}]', '"\ud800"'])(
    "%j has a lone surrogate",
    (text) => expect(untrusted(text)).toBe("400 M_BAD_JSON"),
  );

  test("surrogate pairs and escaped backslashes are fine", () => {
    expect(parseUntrustedJson(String.raw`["\ud83d\ude00", "\\ud800"]`, 1)).toEqual([
      "😀",
      "\\ud800",
    ]);
  });

  test("brackets in strings are not nesting", () => {
    expect(untrusted(String.raw`["[[\"{{", "\\", "[["]`, 1)).toBe("accepted");
    expect(untrusted(String.raw`["]]\\", []]`, 1)).toBe("400 M_BAD_JSON");
  });

  test("extreme nesting is refused without overflowing the stack", () => {
    expect(untrusted(`${"[".repeat(500_000)}1.5${"]".repeat(500_000)}`)).toBe("400 M_BAD_JSON");
  });
});

describe("properties", () => {
  const anyJson = fc
    .jsonValue({ stringUnit: "binary", maxDepth: 4 })
    .map((value) => JSON.stringify(value, null, 1));

  test("canonicalising keeps the value, and is idempotent", async () => {
    await check(anyJson, (text) => {
      const canonical = canonicalise(text);
      expect(JSON.parse(canonical)).toEqual(JSON.parse(text));
      expect(canonicalise(canonical)).toBe(canonical);
    });
  });

  test("keys come out in the order of their UTF-8 bytes", async () => {
    const unit = fc.constantFrom("a", "1", "2", "é", "\ud7ff", "\ue000", "\uffff", "😀", "😁", "𐀀");
    await check(fc.uniqueArray(fc.string({ unit, maxLength: 3 })), (keys) => {
      const sorted = keys.toSorted((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
      expect(canonicalJson(Object.fromEntries(keys.map((key) => [key, 0])))).toBe(
        `{${sorted.map((key) => `"${key}":0`).join(",")}}`,
      );
    });
  });

  test("an integer but -0 keeps its text and a float its value, whatever space precedes it", async () => {
    const number = fc.stringMatching(
      /^-?(0|[1-9][0-9]{0,20})(\.[0-9]{1,3})?([eE][+-]?[0-9]{1,3})?$/,
      { size: "medium" },
    );
    await check(fc.tuple(number, fc.constantFrom("", " ", "\r\n\t")), ([text, space]) => {
      const written = canonicalise(`{"a":${space}${text}}`).slice('{"a":'.length, -1);
      const isFloat = /[.eE]/.test(text);
      expect(/[.eE]/.test(written)).toBe(isFloat);
      expect(isFloat ? Number(written) : written).toBe(
        isFloat ? Number(text) : text.replace(/^-0$/, "0"),
      );
      expect(canonicalise(written)).toBe(written);
    });
  });

  test("the depth limit is exact", async () => {
    await check(anyJson, (text) => {
      const depth = depthOf(JSON.parse(text));
      expect(untrusted(`[${text}]`, depth + 1)).toBe("accepted");
      expect(untrusted(`[${text}]`, depth)).toBe("400 M_BAD_JSON");
    });
  });

  test("truncated text is parsed or refused, and never a fault", async () => {
    await check(fc.tuple(anyJson, fc.nat(40)), ([text, length]) => {
      expect(untrusted(text.slice(0, length))).toMatch(/^(accepted|400 M_NOT_JSON)$/);
    });
  });
});
