// The scratch table in which each event gathers what Myelin stores of it.
import type { Outcome } from "../../../src/store/room/events.ts";
import type { Draft } from "../frame/draft.ts";

export interface Node {
  room_key: number;
  event_key: number;
  event_id: string;
  type: string;
  state_key: string | null;
  sender: string;
  outcome: Outcome;
  depth: number;
  /** The IDs of its `prev_events`, as JSON. */
  parents: string;
  /** The state after it, or before it if it was rejected. An outlier has none. */
  state_group: number | null;
  /** Synapse first stored it as an outlier, and so wrote no `replaces_state` in it. */
  was_outlier: number;
  replaces_id: string | null;
  /** The membership or the history visibility that it sets. */
  setting: string | null;
  /** Its place in the order of history, which even an event that clients never see has here. */
  position: number | null;
  backfill_offset: number | null;
  follows_gap: number;
}

export const IS_NODE = "room_key = ? AND event_key = ?";

/** A room's nodes lie together, since most steps go through one room at a time. */
export function createNodes(draft: Draft): void {
  draft.run(`CREATE TABLE work.nodes (
    room_key, event_key UNIQUE, event_id UNIQUE, type, state_key, sender, contains_url, sent_at,
    received_at, outcome, auth_ids, relay, ordering, depth, parents, state_group, was_outlier,
    replaces_id, setting, is_shown, position, backfill_offset, follows_gap DEFAULT 0,
    is_reached DEFAULT 0, redacted_by,
    PRIMARY KEY (room_key, event_key)) WITHOUT ROWID`);
  draft.run(`CREATE TABLE work.children (
    event_key INTEGER PRIMARY KEY, parent_id, rel_type, annotation_key, edited_at)`);
}

export const findNode = (draft: Draft, roomKey: number, eventId: string): Node | undefined =>
  draft.get("SELECT * FROM nodes WHERE event_id = ? AND +room_key = ?", eventId, roomKey);

export const findSetting = (draft: Draft, roomKey: number, key: number): string | null =>
  draft.get<Pick<Node, "setting">>(
    "SELECT setting FROM nodes WHERE room_key = ? AND event_key = ?",
    roomKey,
    key,
  )?.setting ?? null;
