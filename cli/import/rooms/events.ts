// Copies each event's JSON, and notes Synapse's verdict on it.
import { eventKeyOf } from "../../../src/core/timeline/synapse-tokens.ts";
import { DAY_MS } from "../../../src/platform/durations.ts";
import { exactJson } from "../../../src/protocol/canonical-json.ts";
import {
  authEventIds,
  DUMMY_EVENT,
  isMembership,
  type Pdu,
  prevEventIds,
} from "../../../src/protocol/events.ts";
import { serverNameOf } from "../../../src/protocol/identifiers.ts";
import { isJsonObject, parseJsonObject, textOrNothing } from "../../../src/protocol/json.ts";
import { isWellFormedEdit, relationOf } from "../../../src/protocol/relations.ts";
import { historyVisibilityOf } from "../../../src/protocol/visibility.ts";
import type { Outcome } from "../../../src/store/room/events.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { type Draft, fitsInRow } from "../frame/draft.ts";
import { createNodes, findNode } from "./nodes.ts";
import { listRooms, NO_ROOM, type Room } from "./rooms.ts";

interface Row {
  event_id: string;
  room_id: string;
  ordering: number;
  depth: number;
  outlier: number;
  received_ts: number | null;
  json: string | null;
  internal_metadata: string;
  state_group: number | null;
  rejection: string | null;
}

/** Synapse writes this when it first stores an event. */
interface Metadata {
  outlier?: boolean;
  soft_failed?: boolean;
  out_of_band_membership?: boolean;
  proactively_send?: boolean;
  send_on_behalf_of?: string;
}

const EVENTS = `
  SELECT e.event_id, e.room_id, e.stream_ordering AS ordering, e.topological_ordering AS depth,
    e.outlier, e.received_ts, j.json, j.internal_metadata, g.state_group, r.reason AS rejection
  FROM events AS e LEFT JOIN event_json AS j ON j.event_id = e.event_id
  LEFT JOIN event_to_state_groups AS g ON g.event_id = e.event_id
  LEFT JOIN rejections AS r ON r.event_id = e.event_id
  ORDER BY e.stream_ordering`;

interface Parsed {
  pdu: Pdu;
  /** Without `unsigned`, which holds Synapse's own notes and is no part of the event. */
  json: string;
  replacesId: string | undefined;
  parents: string[];
  authIds: string[];
  metadata: Metadata;
}

function parse(row: Row): Parsed | undefined {
  try {
    const { unsigned, ...fields } = parseJsonObject(row.json ?? "");
    const { type, sender, state_key = "", content } = fields;
    if ([type, sender, state_key].some((text) => typeof text !== "string")) return undefined;
    if (!isJsonObject(content)) return undefined;
    const pdu = fields as Pdu;
    return {
      pdu,
      json: exactJson(pdu),
      replacesId: isJsonObject(unsigned) ? textOrNothing(unsigned.replaces_state) : undefined,
      parents: prevEventIds(pdu),
      authIds: authEventIds(pdu),
      metadata: JSON.parse(row.internal_metadata) as Metadata,
    };
  } catch {
    return undefined;
  }
}

function outcomeOf({ rejection, outlier, state_group }: Row, metadata: Metadata): Outcome {
  if (rejection !== null) return "rejected";
  if (outlier || state_group === null)
    return metadata.out_of_band_membership ? "out-of-band" : "outlier";
  return metadata.soft_failed ? "soft-failed" : "accepted";
}

function settingOf({ type, content }: Pdu): string | undefined {
  if (type === "m.room.history_visibility") return historyVisibilityOf(content);
  const { membership } = content;
  return type === "m.room.member" && isMembership(membership) ? membership : undefined;
}

/**
 * Whether an event's stream ordering is its place in history. An outlier keeps its ordering when
 * it enters the timeline, so an invite may have one from before the history that leads up to it.
 */
function isInOrder(draft: Draft, room: Room, row: Row, { metadata, parents }: Parsed): boolean {
  if (row.ordering < 0) return false;
  if (!metadata.outlier) return true;
  return parents.length > 0 && parents.every((id) => findNode(draft, room.key, id)?.position);
}

function store({ config, draft, report }: Import, room: Room, row: Row, parsed: Parsed): void {
  const { pdu, metadata, authIds } = parsed;
  const key = eventKeyOf(row.ordering);
  const outcome = outcomeOf(row, metadata);
  const hasState = !row.outlier && row.state_group !== null;
  if (!hasState && !row.outlier && outcome !== "rejected") {
    const reason = "Synapse has lost the state at these events. They move as outliers";
    report.leaveOut("places in history", reason, row.event_id);
  }
  const isPlaced = hasState && isInOrder(draft, room, row, parsed);
  const isOurs = serverNameOf(pdu.sender) === config.serverName || !!metadata.send_on_behalf_of;
  const impliesCreate = room.rules.roomIdIsCreateHash && pdu.type !== "m.room.create";
  if (impliesCreate) authIds.push(`$${room.id.slice(1)}`);
  const sentAt = Number.isSafeInteger(pdu.origin_server_ts) ? pdu.origin_server_ts : undefined;
  draft.insert("event_json", { event_key: key, json: parsed.json });
  draft.insert("nodes", {
    room_key: room.key,
    event_key: key,
    event_id: row.event_id,
    type: pdu.type,
    state_key: pdu.state_key,
    sender: pdu.sender,
    contains_url: pdu.content.url !== undefined,
    sent_at: sentAt ?? row.received_ts ?? 0,
    received_at: row.received_ts ?? 0,
    outcome,
    auth_ids: pdu.state_key === undefined ? undefined : JSON.stringify(authIds),
    relay: isPlaced && outcome === "accepted" && isOurs && metadata.proactively_send !== false,
    ordering: row.ordering,
    depth: Math.min(row.depth, Number.MAX_SAFE_INTEGER),
    parents: JSON.stringify(parsed.parents),
    state_group: hasState ? row.state_group : undefined,
    was_outlier: metadata.outlier ?? false,
    replaces_id: parsed.replacesId,
    setting: settingOf(pdu),
    // A redaction is shown once it is known to be valid.
    is_shown: outcome === "accepted" && pdu.type !== DUMMY_EVENT && pdu.type !== "m.room.redaction",
    position: isPlaced ? key : undefined,
    backfill_offset: isPlaced ? 0 : undefined,
  });
  const relation = relationOf(pdu);
  if (!relation) return;
  draft.insert("children", {
    event_key: key,
    parent_id: relation.parentId,
    rel_type: relation.relType,
    annotation_key: relation.key,
    edited_at: isWellFormedEdit(pdu) ? sentAt : undefined,
  });
}

/** Keeps the last position of each day, by which retention tells the age of an event. */
class StreamMarks {
  readonly #draft: Draft;
  #latest = { marked_at: 0, position: 0 };

  constructor(draft: Draft) {
    this.#draft = draft;
  }

  pass({ ordering, received_ts }: Row): void {
    if (ordering < 0 || received_ts === null) return;
    const time = Math.max(this.#latest.marked_at, received_ts);
    if (Math.floor(time / DAY_MS) > Math.floor(this.#latest.marked_at / DAY_MS)) this.mark();
    this.#latest = { marked_at: time, position: eventKeyOf(ordering) };
  }

  mark(): void {
    if (this.#latest.position > 0) this.#draft.insert("stream_marks", this.#latest);
  }
}

export const events: Converter = {
  name: "Events",
  async convert(run) {
    const { source, draft, report, progress } = run;
    createNodes(draft);
    const rooms = new Map(listRooms(draft).map((room) => [room.id, room]));
    const marks = new StreamMarks(draft);
    const total = await source.count("SELECT count(*) FROM events");
    let done = 0;
    for await (const page of source.pages<Row>(EVENTS)) {
      for (const row of page) {
        const [room, parsed] = [rooms.get(row.room_id), parse(row)];
        if (!room) report.leaveOut("events", NO_ROOM, row.event_id);
        else if (!parsed) report.leaveOut("events", "their JSON is missing or bad", row.event_id);
        else if (fitsInRow(parsed.json)) store(run, room, row, parsed);
        else report.leaveOut("events", "they are over the 2 MB of a row", row.event_id);
        marks.pass(row);
      }
      progress((done += page.length), total);
    }
    marks.mark();
  },
  counts: [
    {
      subject: "events",
      source: "SELECT count(*) FROM events",
      draft: "SELECT (SELECT count(*) FROM event_json) + (SELECT total(events) FROM segments)",
    },
  ],
};
