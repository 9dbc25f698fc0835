// https://spec.matrix.org/v1.19/rooms/v12/#authorisation-rules
import type { Pdu } from "../events.ts";
import { isUserId } from "../identifiers.ts";
import { isJsonObject, type Json, type JsonObject } from "../json.ts";
import { creatorsOf, DEFAULT_LEVELS, parseLevel } from "../power-levels.ts";
import type { RoomRules } from "../room-versions.ts";
import type { AuthState } from "./auth-state.ts";
import { allow, reject, type Verdict } from "./verdict.ts";

const NAMED_LEVELS = Object.keys(DEFAULT_LEVELS);

/** A level that was added, changed or removed. The absent side is -Infinity, which limits nobody. */
interface Change {
  key: string;
  before: number;
  after: number;
}

const asTable = (value: Json | undefined): JsonObject => (isJsonObject(value) ? value : {});

export function authorisePowerLevels(pdu: Pdu, room: AuthState): Verdict {
  const { content } = pdu;
  const { rules } = room;
  if (rules.integerPowerLevels ? !hasValidLevels(content, rules) : hasOverflowingLevel(content)) {
    return reject("levels-malformed");
  }
  const users = asTable(content.users);
  if (!isLevelTable(content.users, rules) || !Object.keys(users).every(isUserId)) {
    return reject("user-levels-malformed");
  }
  if (
    rules.privilegedCreators &&
    creatorsOf(room.create.pdu, rules).some((creator) => users[creator] !== undefined)
  ) {
    return reject("levels-name-creator");
  }
  const previous = room.state("m.room.power_levels", "");
  return previous ? authoriseChanges(previous.pdu.content, pdu, room) : allow;
}

function isLevelTable(table: Json | undefined, rules: RoomRules): boolean {
  if (table === undefined) return true;
  return (
    isJsonObject(table) &&
    Object.values(table).every((level) => parseLevel(level, rules) !== undefined)
  );
}

const hasValidLevels = (content: JsonObject, rules: RoomRules): boolean =>
  NAMED_LEVELS.every(
    (name) => content[name] === undefined || parseLevel(content[name], rules) !== undefined,
  ) &&
  isLevelTable(content.events, rules) &&
  isLevelTable(content.notifications, rules);

/** https://spec.matrix.org/v1.19/rooms/v5/#mroompower_levels-events-accept-values-as-floats */
const hasOverflowingLevel = (content: JsonObject): boolean =>
  [
    ...NAMED_LEVELS.map((name) => content[name]),
    ...Object.values(asTable(content.events)),
    ...Object.values(asTable(content.notifications)),
  ].some((level) => JSON.isRawJSON(level) && !Number.isFinite(Number(level.rawJSON)));

function authoriseChanges(
  previous: JsonObject,
  { sender, content }: Pdu,
  { rules, levels }: AuthState,
): Verdict {
  const own = levels.user(sender);
  const changesIn = (table: string): Change[] => {
    const [before, after] = [asTable(previous[table]), asTable(content[table])];
    return changesBetween(before, after, Object.keys({ ...before, ...after }), rules);
  };

  const required = [
    ...changesBetween(previous, content, NAMED_LEVELS, rules),
    ...changesIn("events"),
    ...(rules.guardsNotificationLevels ? changesIn("notifications") : []),
  ];
  if (required.some(({ before }) => before > own)) return reject("old-level-above-sender");
  if (required.some(({ after }) => after > own)) return reject("new-level-above-sender");

  const users = changesIn("users");
  if (users.some(({ key, before }) => key !== sender && before >= own))
    return reject("target-not-outranked");
  if (users.some(({ after }) => after > own)) return reject("new-level-above-sender");
  return allow;
}

/** Old room versions admit values that are no level at all. They count as absent, as when read. */
function changesBetween(
  before: JsonObject,
  after: JsonObject,
  keys: readonly string[],
  rules: RoomRules,
): Change[] {
  return keys
    .map((key) => ({
      key,
      before: parseLevel(before[key], rules) ?? -Infinity,
      after: parseLevel(after[key], rules) ?? -Infinity,
    }))
    .filter((change) => change.before !== change.after);
}
