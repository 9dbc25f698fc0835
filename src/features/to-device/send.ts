// https://spec.matrix.org/v1.19/client-server-api/#send-to-device-messaging
import { objectStub } from "../../platform/bindings.ts";
import { serverNameOf, type UserId } from "../../protocol/identifiers.ts";
import { listRecipientDevices } from "../../store/to-device-recipients.ts";
import type { Requester } from "../accounts/authenticate.ts";
import { digest } from "../accounts/secrets.ts";
import type { Server } from "../server.ts";
import { fanOut } from "../sync/fan-out.ts";
import type { ToDeviceMessages } from "./messages.ts";

interface ToDeviceTransaction {
  sender: UserId;
  /** The same for each repeat of this transaction, and for no other from this sender. */
  deduplicationKey: string;
  type: string;
  messages: ToDeviceMessages;
}

export async function sendToDevice(
  server: Server,
  { userId: sender, deviceKey }: Requester,
  { type, txnId, messages }: { type: string; txnId: string; messages: ToDeviceMessages },
): Promise<void> {
  // A restored database hands out device keys again.
  const deduplicationKey = JSON.stringify([server.epoch, deviceKey, type, txnId]);
  // Messages for users of other servers are not sent.
  const local = new Map([...messages].filter(([userId]) => serverNameOf(userId) === server.name));
  await deliverToLocalDevices(server, { sender, deduplicationKey, type, messages: local });
}

/**
 * Returns once every message is durable, and ignores users and devices that are not here. Each
 * recipient deduplicates for itself, so a repeat after a failure reaches just those who missed out.
 */
export async function deliverToLocalDevices(
  server: Server,
  { sender, deduplicationKey, type, messages }: ToDeviceTransaction,
): Promise<void> {
  const transactionHash = digest(JSON.stringify([sender, deduplicationKey]));
  const devices = await server.db.run(listRecipientDevices(messages.keys()));
  const recipients = Map.groupBy(devices, ({ userId }) => userId);
  await fanOut([...recipients], async ([userId, theirs]) => {
    const contents = messages.get(userId);
    const byContent = Map.groupBy(
      theirs,
      ({ deviceId }) => contents?.get(deviceId) ?? contents?.get("*"),
    );
    byContent.delete(undefined);
    if (byContent.size === 0) return;
    await objectStub(server, "USER_SYNCS", userId).deliverToDevice({
      sender,
      transactionHash,
      messages: [...byContent].map(([content, addressed]) => ({
        deviceKeys: addressed.map(({ deviceKey }) => deviceKey),
        event: JSON.stringify({ type, sender, content }),
      })),
    });
  });
}
