import { expect, inject, test } from "vitest";
import { prevEventIds } from "../../../src/protocol/events.ts";
import { sortTopologically } from "../../../src/protocol/event-order.ts";
import { findRoomRules } from "../../../src/protocol/room-versions.ts";
import { idsOf, keyOf, resolveWholeStates, stateOf } from "./whole-states.ts";

const vectors = inject("stateResolutionVectors");

test.skipIf(vectors.length === 0)("ruma's cases are found (needs MYELIN_TEST_DATA)", () => {
  expect(vectors.length).toBeGreaterThanOrEqual(13);
});

/** The states after the graph's latest events, resolving wherever branches meet on the way. */
async function statesAtTips(rules, events) {
  const after = new Map();
  for (const event of sortTopologically(events, ({ pdu }) => prevEventIds(pdu))) {
    const states = prevEventIds(event.pdu).map((id) => after.get(id));
    const state =
      states.length > 0 ? await resolveWholeStates({ rules, events, states }) : new Map();
    after.set(
      event.id,
      event.pdu.state_key === undefined ? state : state.set(keyOf(event), event.id),
    );
  }
  const cited = new Set(events.flatMap(({ pdu }) => prevEventIds(pdu)));
  return events.filter(({ id }) => !cited.has(id)).map(({ id }) => after.get(id));
}

test.for(vectors)("$name", async ({ pdus, states: listed, expected }) => {
  const rules = findRoomRules(pdus[0].content.room_version);
  const events = pdus.map(({ event_id: id, ...pdu }) => ({
    id,
    roomId: pdu.room_id ?? id.replace("$", "!"),
    pdu: { depth: 0, ...pdu },
  }));
  const states =
    listed?.map((ids) => stateOf(events.filter(({ id }) => ids.includes(id)))) ??
    (await statesAtTips(rules, events));
  for (const ordered of [states, states.toReversed()]) {
    expect(idsOf(await resolveWholeStates({ rules, events, states: ordered }))).toEqual(
      expected.toSorted(),
    );
  }
});
