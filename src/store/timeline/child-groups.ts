// Reads the child events from which bundled aggregations are made, for one viewer.
import type { EventId } from "../../protocol/identifiers.ts";
import type { Database } from "../database/database.ts";
import { each, known, type Query, type Sql, sql } from "../database/sql.ts";
import { membershipBefore } from "../room/state-deltas.ts";
import { type EventView, viewColumns, type Viewer } from "./event-views.ts";
import { fillInJson, Unread } from "./moved-json.ts";
import { type Budgeted, withinBudget } from "./page-budget.ts";

/** The newest references bundled with one event. `/relations` lists them all. */
const BUNDLED_REFERENCES = 1000;
/** How many of an event's newest edits are searched for its latest valid edit. */
const EDITS_EXAMINED = 200;
/** The newest replies that a thread's summary counts. */
const REPLIES_COUNTED = 2000;
/**
 * The most summaries, such as a thread's or an edit, that one call reads. A page ends at that many.
 */
const SUMMARIES_PER_CALL = 400;

/**
 * The user for whom aggregations are read, whom they ignore, and the last stream position to
 * include.
 */
export interface Reader {
  viewer: Viewer;
  ignored: ReadonlySet<string>;
  upTo: number;
  /**
   * The aggregations that end the page if their event is in an unreadable segment. Others are left out.
   * By default they are edits, since without its edit a message would show old text as current.
   */
  needs?: readonly ("m.thread" | "m.replace")[];
}

/** An event whose aggregations are wanted. Events with a lower `turn` are handled first. */
export interface Parent extends Pick<EventView, "roomId" | "id"> {
  turn: number;
  sender: string;
  type: string;
}

/**
 * An event's children that have one relation type, and that the viewer may see either all or none
 * of. The view is of the latest child.
 */
export interface ChildGroup extends EventView {
  /** The `turn` of the event in whose aggregations the group belongs. */
  turn: number;
  parentId: EventId;
  relType: string;
  count: number;
  sentByViewer: number;
  /** For references, their IDs as a JSON array, the latest first. */
  ids: string;
}

/** For each type of relation, how many of an event's newest children are examined. */
type Kinds = Record<string, number>;

const OF_ROOTS: Kinds = {
  "m.thread": REPLIES_COUNTED,
  "m.replace": EDITS_EXAMINED,
  "m.reference": BUNDLED_REFERENCES,
};
const OF_REPLIES: Kinds = {
  "m.replace": EDITS_EXAMINED,
  "m.reference": EDITS_EXAMINED,
};

/** One statement examines as many children in all as a single event can need. */
const totalOf = (kinds: Kinds): number => Object.values(kinds).reduce((sum, most) => sum + most, 1);

const IS_VALID = sql`(r.rel_type != 'm.replace' OR r.edited_at IS NOT NULL
  AND (e.sender, e.type) = (p.sender, p.type))`;

/** Text that sorts edits by their time and ID, and other children by their place in history. */
const RECENCY = sql`iif(r.rel_type = 'm.replace',
  printf('%020d%s', r.edited_at + (1 << 53), e.event_id),
  printf('%020d%020d', r.position, r.backfill_offset + (1 << 53)))`;

/**
 * Groups the children of `parents`, a table with the columns turn, room_key, id, sender and type,
 * in order of turn. Children that do not count, such as those from ignored users, form groups too,
 * so that the groups add up to the rows examined.
 */
function groupChildren({ viewer, upTo }: Reader, parents: Sql, kinds: Kinds): Sql {
  const newest = Object.entries(kinds)
    .map(
      ([type, most]) => sql`SELECT * FROM (
        SELECT event_key FROM relations INDEXED BY relations_by_parent
        WHERE room_key = p.room_key AND parent_id = p.id AND rel_type = ${type} AND position <= ${upTo}
        ORDER BY position DESC, backfill_offset DESC LIMIT ${most})`,
    )
    .reduce((all, next) => sql`${all} UNION ALL ${next}`);
  // SQLite takes the other columns of a group from the row that has its max().
  return sql`
    SELECT turn, room_key, event_key, id, sender, type, parentId, relType, counts,
      max(recency) AS recency, count(*) AS count, sum(sender = ${viewer.userId}) AS sentByViewer,
      json_group_array(id ORDER BY recency DESC) FILTER (WHERE relType = 'm.reference') AS ids
    FROM (
      SELECT p.turn, r.room_key, r.event_key, e.event_id AS id, r.parent_id AS parentId,
        r.rel_type AS relType, r.sender, e.type, ${RECENCY} AS recency, e.visibility,
        r.sender NOT IN ignored AND ${IS_VALID} AS counts,
        ${membershipBefore(sql`${viewer.userId}`)} AS membership,
        p.joined_until > r.position AS joinedLater
      FROM (SELECT *, (SELECT joined_until FROM memberships
              WHERE user_key = ${viewer.userKey} AND room_key = parent.room_key) AS joined_until
            FROM ${parents} AS parent ORDER BY turn LIMIT -1) AS p
      CROSS JOIN relations AS r ON r.event_key IN (${newest})
      CROSS JOIN events AS e ON e.event_key = r.event_key
      LIMIT ${totalOf(kinds)})
    GROUP BY turn, parentId, relType, counts, visibility, membership, joinedLater`;
}

/** The turn at which a table of groups reached its limit on children, or NULL if it did not. */
const stoppedAt = (groups: Sql, kinds: Kinds): Sql =>
  sql`(SELECT iif(sum(count) = ${totalOf(kinds)}, max(turn), NULL) FROM ${groups})`;

interface GroupRow extends ChildGroup, Budgeted {
  counts: number;
  directStop: number | null;
  nestedStop: number | null;
}

/**
 * Reads the children of these events and of their threads' latest replies, each event's latest
 * group first. From the turn `firstUnfinished` on, groups are missing, because a bound on rows or
 * bytes was reached.
 */
export function viewChildGroups(
  reader: Reader,
  parents: readonly Parent[],
): Query<{ groups: ChildGroup[]; firstUnfinished: number }> {
  if (parents.length === 0) return known({ groups: [], firstUnfinished: Infinity });
  const asked = sql`(
    SELECT value ->> 'turn' AS turn, room_key, value ->> 'id' AS id,
      value ->> 'sender' AS sender, value ->> 'type' AS type
    FROM ${each(parents)} CROSS JOIN rooms ON room_id = value ->> 'roomId')`;
  const latestReplies = sql`(
    SELECT turn, room_key, id, sender, type FROM direct WHERE relType = 'm.thread' AND counts)`;
  const order = sql`ORDER BY turn, recency DESC`;
  const groups = sql`SELECT * FROM direct UNION ALL SELECT * FROM nested ${order} LIMIT ${SUMMARIES_PER_CALL + 1}`;
  return sql`
    WITH ignored AS (SELECT value FROM ${each(reader.ignored)}),
      direct AS MATERIALIZED (${groupChildren(reader, asked, OF_ROOTS)}),
      nested AS MATERIALIZED (${groupChildren(reader, latestReplies, OF_REPLIES)})
    SELECT g.turn, g.parentId, g.relType, g.counts, g.count, g.sentByViewer, g.ids, g.overBudget,
      ${stoppedAt(sql`direct`, OF_ROOTS)} AS directStop,
      ${stoppedAt(sql`nested`, OF_REPLIES)} AS nestedStop, ${viewColumns(reader.viewer)}
    FROM ${withinBudget(groups, order)} AS g
    CROSS JOIN events AS e ON e.event_key = g.event_key ${order}`
    .all<GroupRow>()
    .andThen(async (rows, db) => {
      const { groups, stop } = await fillInLatest(
        db,
        reader,
        rows.filter(({ counts }) => counts === 1),
      );
      return {
        groups,
        firstUnfinished: Math.min(
          stop,
          rows[0]?.directStop ?? Infinity,
          rows[0]?.nestedStop ?? Infinity,
          rows[SUMMARIES_PER_CALL]?.turn ?? Infinity,
          rows.find(({ overBudget }) => overBudget === 1)?.turn ?? Infinity,
        ),
      };
    });
}

const aggregationOf = ({ turn, parentId, relType }: ChildGroup): string =>
  `${turn} ${parentId} ${relType}`;

/**
 * Fetches the JSON of the latest replies and edits that have moved. References need none. `stop` is
 * the first turn that must wait for another read.
 */
async function fillInLatest(
  db: Database,
  { needs = ["m.replace"] }: Reader,
  groups: readonly ChildGroup[],
): Promise<{ groups: ChildGroup[]; stop: number }> {
  const shown = groups.filter(({ relType }) => relType !== "m.reference");
  const filled = await fillInJson(db, shown);
  const unread = filled.filter((group) => group instanceof Unread);
  const first = unread.find(
    ({ row, error }) => !error || needs.some((type) => type === row.relType),
  );
  if (first?.error && first.row.turn === 0) throw first.error;
  const lost = new Set(unread.map(({ row }) => aggregationOf(row)));
  return {
    groups: [
      ...filled.flatMap((group) =>
        group instanceof Unread || lost.has(aggregationOf(group)) ? [] : group,
      ),
      ...groups.filter(({ relType }) => relType === "m.reference"),
    ],
    stop: first?.row.turn ?? Infinity,
  };
}
