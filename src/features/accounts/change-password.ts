import { guardToken } from "../../store/access-tokens.ts";
import {
  type BrowserSession,
  deleteBrowserSessions,
  guardBrowserSession,
} from "../../store/browser-sessions.ts";
import { violates } from "../../store/database.ts";
import { together } from "../../store/sql.ts";
import { setPasswordHash } from "../../store/users.ts";
import type { Server } from "../server.ts";
import { type Requester, unknownToken } from "./authenticate.ts";
import { removeDevices } from "./devices.ts";
import { hashPassword } from "./secrets.ts";

/** Other browsers are always signed out, since each could sign a new device in. */
export async function changePassword(
  server: Server,
  caller: Requester | BrowserSession,
  { password, logOutOthers }: { password: string; logOutOthers: boolean },
): Promise<void> {
  const isDevice = "deviceId" in caller;
  const change = together([
    // Without the guard, two callers that race could each log the other out.
    isDevice ? guardToken(caller.tokenHash) : guardBrowserSession(caller.sessionHash),
    setPasswordHash(caller.userKey, hashPassword(password)),
    deleteBrowserSessions(caller.userKey, isDevice ? undefined : caller.sessionHash),
  ]);
  const selection = logOutOthers ? { except: isDevice ? [caller.deviceId] : [] } : { only: [] };
  try {
    await removeDevices(server, caller, selection, change);
  } catch (error) {
    throw violates(error, "stale") ? unknownToken() : error;
  }
}
