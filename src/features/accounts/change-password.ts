import { guardToken } from "../../store/access-tokens.ts";
import { violates } from "../../store/database.ts";
import { together } from "../../store/sql.ts";
import { setPasswordHash } from "../../store/users.ts";
import type { Server } from "../server.ts";
import { type Requester, unknownToken } from "./authenticate.ts";
import { removeDevices } from "./devices.ts";
import { hashPassword } from "./secrets.ts";

export async function changePassword(
  server: Server,
  requester: Requester,
  { password, logOutOthers }: { password: string; logOutOthers: boolean },
): Promise<void> {
  // Without the guard, two devices that race could each log the other out.
  const change = together([
    guardToken(requester.tokenHash),
    setPasswordHash(requester.userKey, hashPassword(password)),
  ]);
  const selection = logOutOthers ? { except: [requester.deviceId] } : { only: [] };
  try {
    await removeDevices(server, requester, selection, change);
  } catch (error) {
    throw violates(error, "stale") ? unknownToken() : error;
  }
}
