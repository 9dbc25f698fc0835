import { createHmac, randomUUID } from "node:crypto";
import { ok, path } from "../../../support/index.ts";
import { ADMIN, startPurge } from "../../moderation/admin.ts";
import { SHARED_SECRET } from "../scene.ts";
import type { Tailors } from "./draft.ts";
import { spareRoom } from "./spares.ts";

const BACKUPS = "/_myelin/admin/v1/backups";

export const ADMINISTRATION: Tailors = [
  // The other checks spend seconds on waiting.
  [/doctor\/deep/, ({ pick }) => ({ body: { check: pick(["triggers", "d1_region"]) } })],
  [/server_notice/, () => ({ body: { content: { msgtype: "m.text", body: "Hello" } } })],
  [
    /event_reports\/|admin\/report(\/|$)/,
    async ({ alice, admin, room, message }) => {
      await alice.post(path`/rooms/${room.id}/report/${message}`, {});
      const [{ id }] = (await ok(admin.get(`${ADMIN}/v1/event_reports`))).event_reports;
      return { params: { reportId: id }, query: { id } };
    },
  ],
  [
    /user_reports\//,
    async ({ alice, bob, admin }) => {
      await alice.post(path`/users/${bob.userId}/report`, { reason: "Spam" });
      const [{ id }] = (await ok(admin.get(`${ADMIN}/v1/user_reports`))).user_reports;
      return { params: { reportId: id } };
    },
  ],
  [
    /POST \/admin\/invitations/,
    (_, draft) =>
      void (draft.body = {
        ...draft.body,
        token: randomUUID(),
        uses: "1",
        days: "1",
        links: "2",
        rooms: "",
      }),
  ],
  [/admin\/v1\/invitations/, () => ({ body: { rooms: [] } })],
  [
    /POST \/admin\/auto-join/,
    ({ server }) => ({ body: { alias: `#${randomUUID()}:${server.name}` } }),
  ],
  [
    /POST \/admin\/federation\/lists/,
    () => ({ body: { FEDERATION_DENY_LIST: "denied.invalid", FEDERATION_ALLOW_LIST: "" } }),
  ],
  [
    /POST \/admin\/users\/bulk/,
    async ({ server }) => ({
      body: { whom: "listed", listed: (await server.register("spare")).userId },
    }),
  ],
  [/POST \/admin\/federation\/retry/, ({ peer }) => ({ body: { server_name: peer.name } })],
  [/POST \/admin\/notices/, ({ bob }) => ({ body: { user_id: bob.userId } })],
  [
    /\/admin\/setting$/,
    ({ pick }) => ({
      query: { name: pick(["SUPPORT_PAGE", "MAX_UPLOAD_MB", "TURN_URIS", "ROOM_PUBLISHERS"]) },
      body: { value: "" },
    }),
  ],
  [
    /\/admin\/bridge/,
    async ({ bridge, console }, { query }) => {
      const id = randomUUID();
      const registration = bridge.file({ id, as_token: id, sender_localpart: id, namespaces: {} });
      if (!("id" in query)) return { body: { registration } };
      await console.submit(await console.open("/admin/bridges"), { registration });
      return { query: { id } };
    },
  ],
  [
    /POST .*admin\/v1\/register/,
    async ({ server }, draft) => {
      const { nonce } = await ok(server.anonymous.get(`${ADMIN}/v1/register`));
      const { body } = draft;
      Object.assign(body, { nonce, admin: false });
      draft.finish = () => {
        const fields = [nonce, body.username, body.password].map((each) =>
          typeof each === "string" ? each : "",
        );
        body.mac = createHmac("sha1", SHARED_SECRET)
          .update([...fields, "notadmin"].join("\0"))
          .digest("hex");
      };
    },
  ],
  [
    /^(?!GET).*(registration_tokens\/\{|invitation\/delete)/,
    async ({ admin }) => {
      const { token } = await ok(admin.post(`${ADMIN}/v1/registration_tokens/new`, {}));
      return { params: { token }, body: { token } };
    },
  ],
  [
    /DELETE .*v1\/tokens\/\{/,
    async ({ admin }) => {
      const tokenName = randomUUID();
      await admin.post("/_myelin/admin/v1/tokens", { name: tokenName, scope: "metrics" });
      return { params: { tokenName } };
    },
  ],
  [
    /POST .*v1\/tokens$/,
    () => ({ body: { name: randomUUID(), scope: "metrics", recipients: undefined } }),
  ],
  [
    /delete_status/,
    async (context) => {
      const roomId = await spareRoom(context);
      return { params: { roomId, deleteId: await startPurge(context.admin, roomId) } };
    },
  ],
  [
    /backups$/,
    ({ admin }) => ({ cleanUp: (reply) => admin.delete(`${BACKUPS}/${reply?.backup_id}`) }),
  ],
  [
    /backups\/\{/,
    async ({ admin, room }) => {
      const { backup_id: backupId = "none" } = (await admin.post(BACKUPS, {})).body;
      const cleanUp = () => admin.delete(`${BACKUPS}/${backupId}`);
      return {
        cleanUp,
        params: { backupId },
        body: { table: "users", places: [{ kind: "room", name: room.id }] },
      };
    },
  ],
];
