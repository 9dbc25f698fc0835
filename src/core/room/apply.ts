import { MatrixError } from "../../protocol/errors.ts";
import type { StateKey } from "../../protocol/events.ts";
import type { EventId } from "../../protocol/identifiers.ts";
import type { Admission } from "../../store/auth/access-tokens.ts";
import type { StoredEvent } from "../../store/room/events.ts";
import type { Closure } from "../../store/room/room-closures.ts";
import { type SentEvent, transactionId } from "../../store/room/transactions.ts";
import { type Charge, type Payer, recordCharges } from "../../store/server/allowances.ts";
import { allowanceSpent } from "../quotas/allowances.ts";
import { continueAdoption } from "./adoption.ts";
import { applyBackfill, applyReverified } from "./backfill.ts";
import { addEvent, intentOf, stateNeededBy, stateKeysOf } from "./build.ts";
import { measureWrite } from "./charges.ts";
import { refuseIfClosed } from "./closed-rooms.ts";
import { applyCreate } from "./create.ts";
import { applyJoined, applyJoinState } from "./joined.ts";
import { applyBanRedaction, applyRedaction } from "./local-redactions.ts";
import { applyMembership, applyPropose } from "./membership.ts";
import { applyOutOfBand } from "./out-of-band.ts";
import { applyOutliers } from "./outliers.ts";
import { applyBackDate } from "./partial-state.ts";
import { ApprovalNeeded } from "./policy.ts";
import { applyReceipts, type ReceiptChecks } from "./receipts.ts";
import { applyApproved, applyReceive, idsReadFor } from "./receive.ts";
import { applyRecheck } from "./recheck.ts";
import type { WorkingRoom } from "./working-room.ts";
import {
  DEFERRED,
  fromWire,
  type RoomWrite,
  type WriteOutcome,
  type WriteResult,
} from "./writes.ts";

/** The state to read before a write is applied. The write may load more itself. */
export const stateNeededFor = (write: RoomWrite): StateKey[] =>
  "draft" in write ? stateNeededBy(write.draft) : [];

/** What D1 has said about a group of writes. */
export interface Findings {
  /** The event that each repeated client transaction made, by `transactionId`. */
  sent: Map<string, SentEvent>;
  closure: Closure | undefined;
  /** The access tokens that no longer stand for what the Worker recalled. */
  lapsed: ReadonlySet<Admission>;
  /** The payers whose allowance is spent, and the milliseconds that each must wait. */
  waits: ReadonlyMap<Payer, number>;
  receipts: ReceiptChecks;
}

/**
 * Applies as many writes, from the first, as can share a commit. A write must refuse before it
 * changes anything, so that the others can still commit. No write is applied while the result of a
 * state resolution is still being adopted.
 */
export async function applyWrites(
  room: WorkingRoom,
  writes: readonly RoomWrite[],
  findings: Findings,
): Promise<WriteOutcome[]> {
  const { sent, closure, lapsed, waits, receipts } = findings;
  if (await continueAdoption(room)) return [];
  const received = writes.flatMap((write) =>
    write.kind === "receive" ? fromWire(room.id, write.event) : [],
  );
  await Promise.all([
    room.graph.load(received.flatMap((event) => idsReadFor(room, event))),
    room.load(received.flatMap((event) => stateKeysOf(room, event.pdu))),
  ]);

  const outcomes: WriteOutcome[] = [];
  const charges: Charge[] = [];
  for (const write of writes) {
    if (write.admission && lapsed.has(write.admission)) {
      outcomes.push({ lapsed: true });
      continue;
    }
    try {
      const closed = refuseIfClosed(closure, write);
      if (closed) throw closed;
      const { payer, transaction } = write;
      const wait = payer && waits.get(payer);
      const isRepeat = transaction && sent.has(transactionId(transaction));
      const storesNothing = isRepeat || (receipts.get(write)?.status ?? "ahead") !== "ahead";
      if (wait && !storesNothing) throw allowanceSpent(payer, wait);
      const bytesAdded = measureWrite(room.pending, write);
      const result = room.takesNoMoreWrites ? DEFERRED : await applyWrite(room, write, findings);
      if (result === DEFERRED) break;
      if (payer) charges.push({ payer, bytes: bytesAdded() });
      outcomes.push({ result });
    } catch (error) {
      if (error instanceof ApprovalNeeded) outcomes.push({ unapproved: error.unapproved });
      else if (error instanceof MatrixError) outcomes.push({ refusal: error.refusal });
      else throw error;
    }
  }
  room.pending.statements.push(recordCharges(charges));
  return outcomes;
}

async function applyWrite(
  room: WorkingRoom,
  write: RoomWrite,
  { sent, receipts }: Findings,
): Promise<WriteResult | typeof DEFERRED> {
  /** Adds a local event, unless the write repeats a transaction. */
  async function once(
    add: () => Promise<StoredEvent | undefined | typeof DEFERRED>,
  ): Promise<EventId | undefined | typeof DEFERRED> {
    const { transaction } = write;
    const earlier = transaction && sent.get(transactionId(transaction));
    if (earlier instanceof MatrixError) throw earlier;
    if (earlier) return earlier;
    const { slots } = room.pending;
    const event = await add();
    if (event === DEFERRED) return event;
    // State that is only repeated gives an earlier event, which may have a transaction of its own.
    if (event && transaction && room.pending.slots > slots) {
      room.pending.transactions.push({ transaction, key: event.key });
      sent.set(transactionId(transaction), event.id);
    }
    return event?.id;
  }

  switch (write.kind) {
    case "create":
      return once(() => applyCreate(room, write));
    case "event":
      return once(() => addEvent(room, intentOf(write.draft)));
    case "membership":
      return once(() => applyMembership(room, write));
    case "redaction":
      return once(() => applyRedaction(room, write));
    case "approved":
      return once(() => applyApproved(room, write));
    case "ban-redaction":
      return applyBanRedaction(room, write);
    case "receipts":
      return applyReceipts(room, write, receipts.get(write));
    case "propose":
      return applyPropose(room, write);
    case "receive":
      return applyReceive(room, write);
    case "outliers":
      return applyOutliers(room, write);
    case "joined":
      return applyJoined(room, write);
    case "join-state":
      return applyJoinState(room, write);
    case "back-date":
      return applyBackDate(room, write);
    case "recheck":
      return applyRecheck(room, write);
    case "backfill":
      return applyBackfill(room, write);
    case "reverified":
      return applyReverified(room, write);
    case "out-of-band":
      return applyOutOfBand(room, write);
  }
}
