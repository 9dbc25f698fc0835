import assert from "node:assert/strict";
import { byCodePoint } from "../../../src/protocol/canonical-json.ts";
import { authEventIds, stateKeyId } from "../../../src/protocol/events.ts";
import { resolveState } from "../../../src/protocol/state-resolution/index.ts";

export const keyOf = ({ pdu }) => stateKeyId(pdu.type, pdu.state_key);

export const stateOf = (events) => new Map(events.map((event) => [keyOf(event), event.id]));

export const idsOf = (state) => [...state.values()].toSorted(byCodePoint);

/**
 * Resolves whole states (maps of key to event ID) as a store would: it splits off what they share,
 * and holds the resolver to its side of the contract. `calls` collects the source's calls.
 */
export async function resolveWholeStates({ rules, events, states, rejected = [], calls = [] }) {
  const byId = new Map(events.map((event) => [event.id, event]));
  const find = (ids) => [...ids].flatMap((id) => byId.get(id) ?? []);
  const chainOf = (ids) => {
    const chain = new Set(ids);
    for (const id of chain) {
      if (byId.has(id)) for (const authId of authEventIds(byId.get(id).pdu)) chain.add(authId);
    }
    return chain;
  };

  const isShared = (key) => states.every((state) => state.get(key) === states[0].get(key));
  const shared = new Map([...states[0]].filter(([key]) => isShared(key)));
  const keys = new Set(
    states.flatMap((state) => [...state.keys()].filter((key) => !shared.has(key))),
  );
  const forks = states.map((state) => new Map([...keys].map((key) => [key, state.get(key)])));

  const call = (name, answer) => async (asked) => {
    assert(asked.length > 0, `${name} was asked for nothing`);
    const found = answer(asked);
    calls.push({ name, size: [...found].length });
    return found;
  };
  const resolution = await resolveState(rules, forks, {
    createEvent: events.find(({ pdu }) => pdu.type === "m.room.create"),
    events: call("events", (ids) =>
      find(ids).map((event) => ({ ...event, rejected: rejected.includes(event.id) })),
    ),
    authGraph: call("authGraph", (ids) =>
      find(chainOf(ids)).map(({ id, pdu }) => ({
        id,
        type: pdu.type,
        stateKey: pdu.state_key,
        authIds: authEventIds(pdu),
      })),
    ),
    unconflicted: call("unconflicted", (asked) => {
      const wanted = asked.map(({ type, stateKey }) => stateKeyId(type, stateKey));
      assert(!wanted.some((key) => keys.has(key)), "asked for a key of the forks");
      return find(wanted.map((key) => shared.get(key)));
    }),
    inUnconflictedChain: call("inUnconflictedChain", (ids) =>
      chainOf(shared.values()).intersection(new Set(ids)),
    ),
  });

  assert(calls.length <= 6, "too many round trips");
  assert(
    [...keys].every((key) => resolution.has(key)),
    "left out a key of the forks",
  );
  assert(![...resolution.keys()].some((key) => shared.has(key)), "gave an unconflicted key");
  return new Map([...shared, ...[...resolution].filter(([, id]) => id !== undefined)]);
}
