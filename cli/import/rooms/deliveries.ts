// Has Myelin send what Synapse had not yet sent to other servers and to bridges, and nothing else.
import { eventKeyOf } from "../../../src/core/timeline/synapse-tokens.ts";
import { outboxNameOf } from "../../../src/store/appservices/queue.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { writeOutboxes, queueInOutbox } from "../frame/outboxes.ts";

/** Like Synapse after an outage, it sends each room's newest event. The server fetches the rest. */
async function queueForServers({ source, draft, config }: Import): Promise<void> {
  const owed = source.rows<{ destination: string; stream_ordering: number }>(`
    SELECT r.destination, r.stream_ordering
    FROM destination_rooms AS r JOIN destinations AS d ON d.destination = r.destination
    WHERE r.stream_ordering > coalesce(d.last_successful_stream_ordering, 0)
    ORDER BY r.stream_ordering`);
  for await (const { destination, stream_ordering } of owed) {
    const pdu = draft.get<{ room_id: string; position: number; event_id: string }>(
      `SELECT room_id, event_key AS position, event_id FROM events JOIN rooms USING (room_key)
       WHERE event_key = ?`,
      eventKeyOf(stream_ordering),
    );
    if (pdu && destination !== config.serverName)
      queueInOutbox(draft, destination, "pdus", { ...pdu, nth: 1 });
  }
}

async function queueForBridges({ source, draft, report }: Import): Promise<void> {
  const transactions = source.rows<{ as_id: string; event_ids: string }>(
    "SELECT as_id, event_ids FROM application_services_txns ORDER BY txn_id",
  );
  for await (const { as_id, event_ids } of transactions) {
    const ids = JSON.parse(event_ids) as string[];
    if (draft.count("SELECT 1 FROM bridges WHERE bridge_id = ?", as_id)) {
      for (const value of ids)
        queueInOutbox(draft, outboxNameOf(as_id), "items", { kind: "event", value });
    } else {
      const reason = "their bridge is no longer registered";
      report.leaveOut("events waiting for bridges", reason, as_id, ids.length);
    }
  }
}

/** Each room's listeners go on from where Synapse's senders had come to in its stream of events. */
async function setCursors({ source, draft, config }: Import): Promise<void> {
  const relayed = await source.count(
    "SELECT min(stream_id) FROM federation_stream_position WHERE type = 'events'",
  );
  const bridged = await source.count("SELECT stream_ordering FROM appservice_stream_position");
  const { notify_appservices: fromMain, notify_appservices_from_worker: worker } = config.options;
  const hasBridges = (fromMain !== false || worker) && draft.count("SELECT 1 FROM bridges");
  const rooms = draft.iterate<{ name: string; position: number; latest: number }>(
    "SELECT room_id AS name, position, event_position AS latest FROM rooms",
  );
  for (const { name, position, latest } of rooms) {
    const after = (ordering: number): number =>
      ordering > 0 && eventKeyOf(ordering) < latest ? eventKeyOf(ordering) : position;
    const data = {
      wake: position,
      push: position,
      relay: after(relayed),
      bridge: hasBridges ? after(bridged) : position,
    };
    await draft.addObject({ kind: "room", name, data });
  }
}

export const deliveries: Converter = {
  name: "Deliveries",
  async convert(run) {
    await queueForServers(run);
    await queueForBridges(run);
    await writeOutboxes(run.draft);
    await setCursors(run);
  },
};
