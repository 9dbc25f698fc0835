import * as fc from "fast-check";
import { expect, test } from "vitest";
import { sortTopologically } from "../../src/protocol/event-order.ts";

const event = (id, parents = [], depth = 0, time = 0) => ({
  id,
  parents,
  pdu: { depth, origin_server_ts: time },
});
const sort = (events) => sortTopologically(events, ({ parents }) => parents).map(({ id }) => id);

test("parents come first, whatever their depth claims", () => {
  expect(sort([event("child", ["parent", "parent", "absent"], 1), event("parent", [], 9)])).toEqual(
    ["parent", "child"],
  );
});

test("then depth, time and ID decide", () => {
  const events = [
    event("a", [], 2, 0),
    event("b", [], 1, 5),
    event("d", [], 1, 1),
    event("c", [], 1, 1),
  ];
  expect(sort(events)).toEqual(["c", "d", "b", "a"]);
});

test("events on a cycle, and those after them, are left out", () => {
  const events = [
    event("a", ["b"]),
    event("b", ["a"]),
    event("c", ["b"]),
    event("d", ["d"]),
    event("e"),
  ];
  expect(sort(events)).toEqual(["e"]);
});

test("any graph comes out whole and in one order, however it is given", async () => {
  const node = fc.record({ parents: fc.array(fc.nat(20), { maxLength: 3 }), depth: fc.nat(3) });
  const property = fc.property(fc.array(node, { maxLength: 20 }), (nodes) => {
    const events = nodes.map(({ parents, depth }, index) =>
      event(`${index}`, parents.filter((parent) => parent < index).map(String), depth),
    );
    const sorted = sort(events);
    expect(sorted).toHaveLength(events.length);
    expect(sort([...events.toReversed(), ...events])).toEqual(sorted);
    for (const { id, parents } of events) {
      for (const parent of parents) expect(sorted.indexOf(parent)).toBeLessThan(sorted.indexOf(id));
    }
  });
  await fc.assert(property, { seed: 8448, numRuns: 100 });
});
