// https://spec.matrix.org/v1.19/rooms/v1/#state-resolution
// The text leaves cases open. Servers must agree, so each is settled as Synapse settles it.
import { createHash } from "node:crypto";
import { authorise } from "../authorisation/index.ts";
import { authEventKeys } from "../authorisation/selection.ts";
import { byCodePoint } from "../canonical-json.ts";
import { type RoomEvent, stateKeyId, stateKeyIdOf } from "../events.ts";
import type { EventId } from "../identifiers.ts";
import type { RoomRules } from "../room-versions.ts";
import type { Reader } from "./reader.ts";
import type { Fork, Resolution } from "./source.ts";

/** The events that compete for one key, by ascending depth and then descending SHA-1 of the ID. */
type Conflict = [RoomEvent, ...RoomEvent[]];

/** Whether the state so far, with `current` in its place, allows `event`. */
type Allows = (event: RoomEvent, current?: RoomEvent) => boolean;

const PASSES = ["power-levels", "join-rules", "members", "others"] as const;

export async function resolveV1(
  rules: RoomRules,
  forks: readonly Fork[],
  reader: Reader,
): Promise<Resolution> {
  const resolution: Resolution = new Map();
  const contested: EventId[][] = [];
  for (const key of forks[0]?.keys() ?? []) {
    const ids = [...new Set(forks.flatMap((fork) => fork.get(key) ?? []))];
    // A state that lacks the key is in conflict with none.
    resolution.set(key, ids.length === 1 ? ids[0] : undefined);
    if (ids.length > 1) contested.push(ids);
  }
  await reader.loadEvents(contested.flat());
  const conflicts = contested.flatMap((ids) => findConflict(ids, reader));

  const state = await loadAuthState(conflicts.flat(), resolution, rules, reader);
  const allows: Allows = (event, current) =>
    authorise(
      event,
      (type, stateKey) =>
        current?.pdu.type === type && current.pdu.state_key === stateKey
          ? current
          : state.get(stateKeyId(type, stateKey)),
      rules,
    ).allowed;

  for (const pass of PASSES) {
    const choose = pass === "others" ? deepestAllowed : lastOfAllowedRun;
    // The winners join the state together, so that the order of the keys cannot matter.
    const winners = conflicts
      .filter(([first]) => passOf(first) === pass)
      .map((conflict) => choose(conflict, allows));
    for (const winner of winners) {
      state.set(stateKeyIdOf(winner), winner);
      resolution.set(stateKeyIdOf(winner), winner.id);
    }
  }
  return resolution;
}

function findConflict(ids: EventId[], reader: Reader): Conflict[] {
  const [first, ...rest] = reader
    .findEvents(ids)
    .filter(({ rejected }) => !rejected)
    .toSorted((a, b) => a.pdu.depth - b.pdu.depth || byCodePoint(sha1(b.id), sha1(a.id)));
  return first ? [[first, ...rest]] : [];
}

const sha1 = (id: EventId): string => createHash("sha1").update(id).digest("hex");

/** As much of the state without conflicts as authorising `events` can read. */
async function loadAuthState(
  events: RoomEvent[],
  uncontested: Resolution,
  rules: RoomRules,
  reader: Reader,
): Promise<Map<string, RoomEvent>> {
  const keys = events.flatMap(({ pdu }) => authEventKeys(pdu, rules));
  const ids = keys.flatMap(
    ({ type, stateKey }) => uncontested.get(stateKeyId(type, stateKey)) ?? [],
  );
  await Promise.all([reader.loadEvents(ids), reader.loadUnconflicted(keys)]);
  const accepted = reader.findEvents(ids).filter(({ rejected }) => !rejected);
  const found = [reader.source.createEvent, ...reader.unconflicted.values(), ...accepted];
  return new Map(found.map((event) => [stateKeyIdOf(event), event]));
}

function passOf({ pdu }: RoomEvent): (typeof PASSES)[number] {
  if (pdu.type === "m.room.power_levels" && pdu.state_key === "") return "power-levels";
  if (pdu.type === "m.room.join_rules") return "join-rules";
  return pdu.type === "m.room.member" ? "members" : "others";
}

function lastOfAllowedRun([first, ...rest]: Conflict, allows: Allows): RoomEvent {
  let current = first;
  for (const event of rest) {
    if (!allows(event, current)) break;
    current = event;
  }
  return current;
}

/** If none is allowed, the shallowest stands. */
const deepestAllowed = (conflict: Conflict, allows: Allows): RoomEvent =>
  conflict.findLast((event) => allows(event)) ?? conflict[0];
