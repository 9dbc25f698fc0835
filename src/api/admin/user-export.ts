// The endpoint of `myelin user export`.
import { exportAccount } from "../../features/auth/export-account.ts";
import { requireAccount, runAdminAction } from "../../features/moderation/users.ts";
import { route } from "../http/route.ts";
import { zipReply } from "../http/zip-reply.ts";

export const userExportRoute = route({
  method: "POST",
  path: "/_myelin/admin/v1/users/:userId/export",
  access: "admin",
  async handle({ server, requester, params }) {
    const account = await requireAccount(server, params.userId);
    await runAdminAction(requester, account, [{ action: "Exported a user’s data" }], (first) =>
      server.db.run(first),
    );
    return zipReply("export.zip", exportAccount(server, account));
  },
});
