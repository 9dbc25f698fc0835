import { expect, test } from "vitest";
import {
  type JsonStream,
  jsonText,
  streamArray,
  streamEntries,
  streamObject,
} from "../../src/protocol/json-stream.ts";

const textOf = async ({ pieces }: JsonStream): Promise<string> =>
  (await Array.fromAsync(pieces)).join("");

test("streams nest, and give the text that JSON.stringify would", async () => {
  const stream = streamObject({
    absent: undefined,
    'a "key"': streamArray([1, { b: null }, jsonText('{"c":[]}'), streamArray([])]),
    empty: streamEntries([]),
  });
  expect(await textOf(stream)).toBe(
    JSON.stringify({ 'a "key"': [1, { b: null }, { c: [] }, []], empty: {} }),
  );
});

test("a source that fails leaves text that does not parse", async () => {
  const long = "x".repeat(20_000);
  function* failing(): Generator<string> {
    yield long;
    throw new Error("Lost");
  }
  let text = "";
  const reading = async (): Promise<void> => {
    for await (const piece of streamObject({ chunk: streamArray(failing()) }).pieces) text += piece;
  };
  await expect(reading()).rejects.toThrow("Lost");
  expect(text).toBe(`{"chunk":["${long}"`);
});
