import * as fc from "fast-check";
import { expect, test } from "vitest";
import {
  decodeContents,
  encodeContents,
  type MovedEvent,
} from "../../../src/store/segments/format.ts";
import { holds } from "./inputs.ts";

const FOLDER = "history/0000000001/a";

const events = fc
  .array(fc.record({ event_key: fc.nat(), json: fc.string({ unit: "binary" }) }))
  .map((rows) => rows.map((row) => ({ ...row }) as MovedEvent));

function tryDecoding(bytes: Uint8Array): MovedEvent[] | undefined {
  try {
    return decodeContents<{ events: MovedEvent[] }>(FOLDER, bytes).events;
  } catch {
    return undefined;
  }
}

test("a segment reads back as it was written, and only under its own name", () =>
  holds(events, (written) => {
    expect(tryDecoding(encodeContents(FOLDER, { events: written }))).toEqual(written);
    expect(tryDecoding(encodeContents(`${FOLDER}b`, { events: written }))).toBeUndefined();
  }));

test("a segment that is cut short or has a wrong bit never gives other events", () =>
  holds(fc.tuple(events, fc.nat(), fc.nat(7)), ([written, place, bit]) => {
    const bytes = encodeContents(FOLDER, { events: written });
    const at = place % bytes.length;
    expect(tryDecoding(bytes.subarray(0, at))).toBeUndefined();
    // Some bits of gzip's header mean nothing.
    expect([undefined, written]).toContainEqual(
      tryDecoding(bytes.with(at, bytes[at] ^ (1 << bit))),
    );
  }));
