// The tables whose rows each become one row of Myelin's.
import { findActiveUser } from "../accounts/owners.ts";
import type { Converter, Import } from "../frame/converter.ts";
import type { Value } from "../frame/draft.ts";
import { networkInstanceId } from "../../../src/store/rooms/network-rooms.ts";
import { findNode, type Node } from "./nodes.ts";
import { findRoom, NO_ROOM, readPdu } from "./rooms.ts";
import { redactionTarget } from "../../../src/protocol/redaction.ts";

interface Copy<Row> {
  subject: string;
  /** Synapse's table, which older versions may lack, and Myelin's. */
  from: string;
  to: string;
  /** Selects the rows of `to` that came from `from`. */
  where?: string;
  /** Gives the row, or the reason for leaving it out. */
  convert: (row: Row, run: Import) => Record<string, Value> | string;
  nameOf: (row: Row) => string;
}

function copy<Row>({ subject, from, to, where = "TRUE", convert, nameOf }: Copy<Row>): Converter {
  const countSource = async ({ source }: Import): Promise<number> =>
    (await source.has(from)) ? source.count(`SELECT count(*) FROM ${from}`) : 0;
  return {
    name: subject.charAt(0).toUpperCase() + subject.slice(1),
    async convert(run) {
      if (!(await run.source.has(from))) return;
      for await (const row of run.source.rows<Row>(`SELECT * FROM ${from}`)) {
        const converted = convert(row, run);
        if (typeof converted === "string") run.report.leaveOut(subject, converted, nameOf(row));
        else run.draft.insert(to, converted);
      }
    },
    counts: [{ subject, source: countSource, draft: `SELECT count(*) FROM ${to} WHERE ${where}` }],
  };
}

const NO_EVENT = "their event is no longer there";

type InRoom<Row> = Row & { room_id: string };

const roomKeyOf = ({ room_id }: InRoom<object>, { draft }: Import): number =>
  findRoom(draft, room_id)?.key ?? 0;

const eventOf = (row: InRoom<{ event_id: string }>, run: Import): Node | undefined =>
  findNode(run.draft, roomKeyOf(row, run), row.event_id);

const aliases = copy<InRoom<{ room_alias: string; creator: string | null }>>({
  subject: "aliases",
  from: "room_aliases",
  to: "aliases",
  nameOf: (row) => row.room_alias,
  convert(row, run) {
    const room_key = roomKeyOf(row, run);
    return room_key ? { alias: row.room_alias, room_key, creator: row.creator ?? "" } : NO_ROOM;
  },
});

const networkRooms = copy<InRoom<{ appservice_id: string; network_id: string }>>({
  subject: "rooms in bridges' directories",
  from: "appservice_room_list",
  to: "network_rooms",
  nameOf: (row) => row.room_id,
  convert(row, run) {
    const room_key = roomKeyOf(row, run);
    const instance_id = networkInstanceId(row.appservice_id, row.network_id);
    return room_key ? { instance_id, room_key } : NO_ROOM;
  },
});

const blocks = copy<InRoom<{ user_id: string }>>({
  subject: "blocked rooms",
  from: "blocked_rooms",
  to: "blocked_rooms",
  nameOf: (row) => row.room_id,
  convert: ({ room_id, user_id }) => ({ room_id, blocked_by: user_id, blocked_at: Date.now() }),
});

interface ReportRow {
  id: number;
  user_id: string;
  reason: string | null;
  received_ts: number;
}

const reportOf = ({ user_id, reason, received_ts }: ReportRow): Record<string, Value> => ({
  reporter: user_id,
  reason: reason ?? "",
  reported_at: received_ts,
});

const REPORTS = { to: "reports", nameOf: ({ id }: ReportRow): string => `report ${id}` };

const eventReports = copy<InRoom<ReportRow & { event_id: string }>>({
  ...REPORTS,
  subject: "reports of events",
  from: "event_reports",
  where: "event_key IS NOT NULL",
  convert(row, run) {
    const event = eventOf(row, run);
    if (!event) return NO_EVENT;
    const { room_key, event_key, sender: user_id } = event;
    const stored = "SELECT json AS reported_json FROM event_json WHERE event_key = ?";
    return {
      ...reportOf(row),
      room_key,
      event_key,
      user_id,
      ...run.draft.get<object>(stored, event_key),
    };
  },
});

const roomReports = copy<InRoom<ReportRow>>({
  ...REPORTS,
  subject: "reports of rooms",
  from: "room_reports",
  where: "room_key IS NOT NULL AND event_key IS NULL",
  convert(row, run) {
    const room_key = roomKeyOf(row, run);
    return room_key ? { ...reportOf(row), room_key } : NO_ROOM;
  },
});

const userReports = copy<ReportRow & { target_user_id: string }>({
  ...REPORTS,
  subject: "reports of users",
  from: "user_reports",
  where: "room_key IS NULL",
  convert: (row) => ({ ...reportOf(row), user_id: row.target_user_id }),
});

type SubscriptionRow = InRoom<
  Record<"event_id" | "user_id", string> & Record<"subscribed" | "automatic", number>
>;

const threadSubscriptions = copy<SubscriptionRow>({
  subject: "subscriptions to threads",
  from: "thread_subscriptions",
  to: "thread_subscriptions",
  nameOf: (row) => `${row.user_id} in ${row.room_id}`,
  convert(row, run) {
    const [room_key, user_key] = [roomKeyOf(row, run), findActiveUser(run, row.user_id)];
    if (!room_key) return NO_ROOM;
    if (!user_key) return "their owners have no active account";
    const state = row.subscribed ? (row.automatic ? "automatic" : "manual") : "unsubscribed";
    const position = run.draft.nextPosition();
    return { room_key, thread_id: row.event_id, user_key, state, position };
  },
});

type TransactionRow = InRoom<Record<"event_id" | "user_id" | "device_id" | "txn_id", string>>;

const transactions = copy<TransactionRow>({
  subject: "transaction IDs",
  from: "event_txn_id_device_id",
  to: "transactions",
  nameOf: (row) => row.event_id,
  convert(row, run) {
    const { draft } = run;
    const [room, event] = [findRoom(draft, row.room_id), eventOf(row, run)];
    const device_key = draft.deviceKey(row.user_id, row.device_id);
    if (!room || !event) return NO_EVENT;
    if (!device_key) return "their device is no longer there";
    const { room_key, event_key, type, state_key } = event;
    const target = redactionTarget(readPdu(draft, event_key), room.rules);
    const sending = target ? `redact/${target}` : `send/${type}`;
    const endpoint = state_key === null ? sending : "state";
    return { event_key, device_key, room_key, endpoint, txn_id: row.txn_id };
  },
});

interface DelayRow {
  delay_id: string;
  user_localpart: string;
  delay: number;
  send_ts: number;
  event_type: string;
  state_key: string | null;
  origin_server_ts: number | null;
  content: string | Uint8Array;
}

const delayedEvents = copy<InRoom<DelayRow>>({
  subject: "delayed events",
  from: "delayed_events",
  to: "delayed_events",
  nameOf: (row) => row.room_id,
  convert(row, run) {
    const room_key = roomKeyOf(row, run);
    const user_key = run.draft.userKey(`@${row.user_localpart}:${run.config.serverName}`);
    if (!room_key || !user_key) return "their room or their sender stays behind";
    return {
      delay_id: row.delay_id,
      user_key,
      room_key,
      type: row.event_type,
      state_key: row.state_key,
      sent_at: row.origin_server_ts,
      delay_ms: row.delay,
      since: row.send_ts - row.delay,
      content: Buffer.from(row.content).toString(),
    };
  },
});

export const COPIED_TABLES = [
  aliases,
  networkRooms,
  blocks,
  eventReports,
  roomReports,
  userReports,
  threadSubscriptions,
  transactions,
  delayedEvents,
];
