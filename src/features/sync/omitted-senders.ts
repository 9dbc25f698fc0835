import { see, type SeenEvent } from "../../core/timeline/visibility.ts";
import type { Database } from "../../store/database/database.ts";
import { FOREVER } from "../../store/database/stream.ts";
import { viewAllEvents, type Viewer } from "../../store/timeline/event-views.ts";
import type { StateView } from "../../store/timeline/state-views.ts";

/**
 * For a lazy-loading client, reads the member events of the senders whom a partial state lacks.
 * Each is the one that the sender's latest event cites. `held` is the state that was found.
 */
export function readOmittedSenders(
  { db, viewer }: { db: Database; viewer: Viewer },
  events: readonly SeenEvent[],
  held: readonly StateView[],
): Promise<StateView[]> {
  const keys = new Map<string, number | null>(
    events.map(({ pdu, view }) => [pdu.sender, view.senderMember]),
  );
  for (const { pdu } of held.map((view) => see(view, viewer.userId)))
    if (pdu.type === "m.room.member") keys.delete(pdu.state_key ?? "");
  const views = viewAllEvents(
    db,
    viewer,
    [...keys.values()].filter((key) => key !== null),
  );
  return Array.fromAsync(views, (view) => ({ ...view, since: 0, until: FOREVER }));
}
