// What a seed decides about moving history to segments, beside the plan's other steps.
import type { FaultRule } from "../meter/records.ts";
import { oneIn, type Pick, pickerFor, SERVERS } from "./plan.ts";

/** The handlers that move history. Other jobs make none of the calls below. */
const FROM_A_MOVER = String.raw`^JobObject\.alarm|/upkeep$`;

/** The calls of one move, in order. */
const STEPS_OF_A_MOVE = {
  "asking the room": { binding: "ROOMS", method: "backUp" },
  "reading the events": { sql: String.raw`\bbytes_before\b.*\bevents\b`, binding: "DB" },
  "writing the object": { binding: "MEDIA", method: "put" },
  "reading an object": { binding: "MEDIA", method: "get" },
  committing: { sql: String.raw`INTO segments\b` },
  "tidying up": { sql: String.raw`\bburied\b` },
} satisfies Record<string, Partial<FaultRule>>;

type StepOfAMove = keyof typeof STEPS_OF_A_MOVE;

/** One server moves all that it can, and one call of that meets a fault. */
export interface MoveTurn {
  server: number;
  /** Upkeep moves history itself, so it may run beside the job. */
  by: "job" | "upkeep";
  at: StepOfAMove;
  rule: FaultRule;
  /** Once the fault has struck, an old message is redacted or given a reaction, or nothing is. */
  meanwhile: "redact" | "react" | undefined;
  /** Which of the messages that is, counting back from the latest. */
  age: number;
  followedBy: "a crash" | "a kill" | "a second mover" | undefined;
  /** How many of the plan's steps the fault then lasts for. */
  steps: number;
  /** Strikes whoever next reads a segment on that server. */
  readFault: FaultRule | undefined;
}

/** Four seeds in eleven, so that they meet every mix of the plan's other choices. */
const movesHistory = (seed: number): boolean => [3, 4, 5, 6].includes(seed % 11);

/** One entry for each of the plan's steps. */
export function movePlanFor(
  seed: number,
  { steps, chatServer }: { steps: number; chatServer: number },
): (MoveTurn | undefined)[] | undefined {
  if (!movesHistory(seed)) return undefined;
  const pick = pickerFor(`moves ${seed}`);
  const places = Object.keys(STEPS_OF_A_MOVE) as StepOfAMove[];
  let turns = seed;
  const plan = Array.from({ length: steps }, (_, index) => {
    if (index % 6 !== 5) return undefined;
    // The commit has every other turn, and the calls share the rest in rotation.
    const at = ++turns % 2 === 0 ? "committing" : places[(turns >> 1) % places.length];
    return turnAt(pick, at, pick([chatServer, chatServer, ...SERVERS]));
  });
  if (oneIn(pick, 3)) pick(plan.filter((turn) => turn !== undefined)).followedBy = "a kill";
  return plan;
}

function turnAt(pick: Pick, at: StepOfAMove, server: number): MoveTurn {
  const effects = ["fail-before", "fail-after", "land-late", "hold", "hold", "hold-reply"] as const;
  const by = pick(["job", "job", "job", "upkeep"] as const);
  const readFault: FaultRule = {
    ...STEPS_OF_A_MOVE["reading an object"],
    effect: pick(["fail-before", "hold", "hold-reply"]),
    times: pick([1, 3]),
  };
  return {
    server,
    by,
    at,
    rule: { ...STEPS_OF_A_MOVE[at], from: FROM_A_MOVER, effect: pick([...effects]) },
    meanwhile: pick(["redact", "redact", "react", undefined]),
    age: pick([1, 1, 2, 5]),
    followedBy: pick([by === "job" ? "a crash" : undefined, "a second mover", undefined]),
    steps: pick([0, 0, 3, 7]),
    readFault: oneIn(pick, 2) ? readFault : undefined,
  };
}
