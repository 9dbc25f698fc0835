import type { Audience, CommitListener } from "../../core/listeners/commit-listener.ts";
import { type OutboxItem, type Slice, sliceEnd, toSlice } from "../../core/outbox/hand-over.ts";
import type { Server } from "../../core/server/server.ts";
import { type RoomId, serverNameOf } from "../../protocol/identifiers.ts";
import { aclAllows } from "../../protocol/server-acl.ts";
import type { Query } from "../../store/database/sql.ts";
import { involvesOthers, readOutgoing, type RoomRange } from "../../store/federation/outgoing.ts";
import type { Remainder } from "../../store/database/table-scans.ts";
import { planPresenceForNewServers } from "../ephemeral/presence-edus.ts";
import { receiptItem } from "./outgoing-receipts.ts";

/** Sends one room's events and receipts to the other servers in it. */
export class FederationListener implements CommitListener {
  readonly name = "relay";
  readonly gathersReceipts = true;
  #expectsOthers = false;

  /**
   * Called when another server has taken part in a write, so the room may no longer be local only.
   */
  expectOthers(): void {
    this.#expectsOthers = true;
  }

  readAudience(_server: Server, roomId: RoomId, cursor: number): Query<Remainder<Audience>> {
    return involvesOthers(roomId, cursor).map((hasOthers) => async () => ({
      isEmpty: () => !hasOthers && !this.#expectsOthers,
      plan: planTransactions,
    }));
  }
}

/** Decides which servers get which of a room's next events and receipts. */
async function planTransactions(server: Server, range: RoomRange): Promise<Slice> {
  const readAt = Date.now();
  const { events, receipts, bans, joinedRanges, acl } = await server.db.run(readOutgoing(range));
  const presentAt = (position: number): string[] =>
    joinedRanges
      .filter(({ since, until }) => since <= position && position <= until)
      .map(({ serverName }) => serverName);
  const names = joinedRanges.map(({ serverName }) => serverName);
  const denied = new Set(names.filter((name) => !aclAllows(acl, name)));
  const isAllowed = (destination: string): boolean => !denied.has(destination);

  const addressed: [string, OutboxItem][] = await planPresenceForNewServers(server, range);
  for (const { serverName, since, missedSticky } of joinedRanges)
    if (missedSticky) addressed.push([serverName, { position: since, missedSticky: true }]);
  for (const { position, eventId, type, sender, turnedAway, relay, json, ...event } of events) {
    const redacts = event.redacts ?? undefined;
    const destinations = new Set(presentAt(position));
    if (!relay) {
      for (const destination of destinations) addressed.push([destination, { position, redacts }]);
      continue;
    }
    const staying = new Set(presentAt(position + 1));
    // An event is not sent back to its sender's server, unless it rejects that user's own invite or
    // withdraws their knock. That server keeps such a leave out of its graph, so if it is in the
    // room, as it may be by now, it needs the event like any other server.
    if (turnedAway !== sender) {
      if (turnedAway) destinations.add(serverNameOf(turnedAway));
      destinations.delete(serverNameOf(sender));
    }
    for (const destination of destinations) {
      const isStaying = staying.has(destination) && isAllowed(destination);
      const pdu = json && isStaying ? { json, readAt } : undefined;
      // A server that the ACL denies is still sent the ACL event, so that it learns why.
      if (type === "m.room.server_acl" || isAllowed(destination))
        addressed.push([destination, { position, eventId, pdu, redacts }]);
    }
  }
  // A banned user may have joined through a server that did not yet have the ban. The user's own
  // server was never sent the ban, so it is sent now.
  for (const { position, eventId, userId } of bans) {
    const destination = serverNameOf(userId);
    if (aclAllows(acl, destination)) addressed.push([destination, { position, eventId }]);
  }
  for (const receipt of receipts) {
    const item = receiptItem(range.roomId, receipt);
    for (const destination of presentAt(receipt.position).filter(isAllowed))
      addressed.push([destination, item]);
  }

  const slice = toSlice(sliceEnd(range, [events, receipts, bans]), addressed);
  slice.items.delete(server.name);
  return slice;
}
