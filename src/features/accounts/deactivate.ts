import type { UserId } from "../../protocol/identifiers.ts";
import { deleteAccountData } from "../../store/account-data.ts";
import { deleteBrowserSessions } from "../../store/browser-sessions.ts";
import { deleteProfile } from "../../store/profiles.ts";
import { together } from "../../store/sql.ts";
import { markDeactivated } from "../../store/users.ts";
import { startJob } from "../jobs/start.ts";
import type { Server } from "../server.ts";
import { removeDevices } from "./devices.ts";

/** Closes an account for good. The user's row stays, so that nobody else can take the ID. */
export async function deactivate(
  server: Server,
  { userId, userKey }: { userId: UserId; userKey: number },
  { erase }: { erase: boolean },
): Promise<void> {
  // The job goes first and waits for the mark. Once the tokens are gone, the user cannot retry.
  await startJob(server, { kind: "leave-all-rooms", userId, userKey });
  const erasure = erase ? [deleteProfile(userKey), deleteAccountData(userKey)] : [];
  const closure = together([
    markDeactivated(userKey, { erase }),
    deleteBrowserSessions(userKey),
    ...erasure,
  ]);
  await removeDevices(server, { userId, userKey }, { except: [] }, closure);
}
