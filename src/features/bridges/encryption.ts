// What a bridge needs to encrypt without syncing:
// https://github.com/matrix-org/matrix-spec-proposals/pull/3202
// https://github.com/matrix-org/matrix-spec-proposals/pull/4203
import { logFailure } from "../../platform/log.ts";
import type { Bridge } from "../../protocol/bridges/bridge.ts";
import type { BridgeItem } from "../../store/bridge-queue.ts";
import type { RecipientDevice } from "../../store/to-device-recipients.ts";
import { digest } from "../accounts/secrets.ts";
import type { Server } from "../server.ts";
import type { ToDeviceTransaction } from "../to-device/messages.ts";
import { tellBridges } from "./outbox.ts";

/** The counts themselves are read when the transaction is made, so that they are never stale. */
const keyCountItems = (bridge: Bridge, devices: readonly RecipientDevice[]): BridgeItem[] =>
  devices
    .filter(({ userId }) => bridge.wantsKeys && bridge.covers(userId))
    .map(({ userId, deviceId, deviceKey }) => ({
      kind: "key-counts",
      value: JSON.stringify({ userId, deviceId, deviceKey }),
      key: `key-counts ${deviceKey}`,
    }));

/** It never throws: the keys are spent, and the message that they are for brings the counts too. */
export const bridgeClaims = (server: Server, devices: readonly RecipientDevice[]): Promise<void> =>
  tellBridges(server, server.bridges, (bridge) => keyCountItems(bridge, devices)).catch(
    (error: unknown) => logFailure("telling bridges of claimed keys failed", error),
  );

/** `devices` are all those of the transactions' local recipients. */
export const bridgeToDevice = (
  server: Server,
  transactions: readonly ToDeviceTransaction[],
  devices: readonly RecipientDevice[],
): Promise<void> =>
  tellBridges(
    server,
    server.bridges.filter(({ wantsEphemeral, wantsKeys }) => wantsEphemeral || wantsKeys),
    (bridge) =>
      devices
        .filter(({ userId }) => bridge.covers(userId))
        .flatMap((device) => {
          const messages = transactions.flatMap((each) => messageItem(each, device) ?? []);
          return messages.length > 0 ? [...messages, ...keyCountItems(bridge, [device])] : [];
        }),
  );

function messageItem(
  { type, sender, deduplicationKey, messages }: ToDeviceTransaction,
  { userId, deviceId, deviceKey }: RecipientDevice,
): BridgeItem | undefined {
  const contents = messages.get(userId);
  const content = contents?.get(deviceId) ?? contents?.get("*");
  return (
    content && {
      kind: "to-device",
      value: JSON.stringify({ type, sender, content, to_user_id: userId, to_device_id: deviceId }),
      fingerprint: digest(JSON.stringify([sender, deduplicationKey, deviceKey])),
    }
  );
}
