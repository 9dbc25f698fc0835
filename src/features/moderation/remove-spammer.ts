import type { Server } from "../../core/server/server.ts";
import { forbidden } from "../../protocol/errors.ts";
import type { UserId } from "../../protocol/identifiers.ts";
import { together } from "../../store/database/sql.ts";
import type { Admin } from "../../store/server/admin-log.ts";
import { deactivate } from "../auth/deactivate.ts";
import { quarantineUserMedia } from "../media/quarantine.ts";
import { prepareRedaction } from "./redact-user.ts";
import { requireAccount, runAdminAction } from "./users.ts";

/**
 * Erases a local account, open or not, and quarantines its uploads. A job then redacts its messages
 * and names, and ends its invites. Returns that redaction's ID. It is safe to repeat.
 */
export async function removeSpammer(server: Server, admin: Admin, userId: UserId): Promise<string> {
  const account = await requireAccount(server, userId);
  if (account.admin) throw forbidden("An admin cannot be removed as a spammer");
  const { id, write } = await prepareRedaction(server, {
    userId,
    sender: userId,
    rooms: [],
    limit: Number.MAX_SAFE_INTEGER,
    removedBy: admin.userId,
  });
  await runAdminAction(admin, account, [{ action: "Removed spammer" }], (first) =>
    deactivate(server, account, { erase: true }, together([first, write])),
  );
  // Spammers upload other people's avatars and pictures, which must stay.
  await quarantineUserMedia(server, admin, userId, { sparesCopies: true });
  return id;
}
