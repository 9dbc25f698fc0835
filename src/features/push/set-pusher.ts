// https://spec.matrix.org/v1.19/client-server-api/#post_matrixclientv3pushersset
import { outboxOfPusher } from "../../core/outbox/pusher-outbox-name.ts";
import {
  isStillAuthenticated,
  type Requester,
  unknownToken,
} from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import { objectStub } from "../../platform/bindings.ts";
import { PUSHER_LIMITS } from "../../platform/limits/delivery.ts";
import { randomToken } from "../../platform/random.ts";
import { invalidParam, matrixError } from "../../protocol/errors.ts";
import { type JsonObject, parseJson } from "../../protocol/json.ts";
import { canonicalEmail } from "../../protocol/third-party.ts";
import { isPrivateHost } from "../../remote/addresses.ts";
import { canSendEmail } from "../../remote/email.ts";
import { guardToken } from "../../store/auth/access-tokens.ts";
import { violates } from "../../store/database/database.ts";
import { known } from "../../store/database/sql.ts";
import {
  deleteEmailPusher,
  EMAIL_APP_ID,
  type EmailPusherRequest,
  listEmailPushers,
  putEmailPusher,
} from "../../store/push/email-pushers.ts";
import {
  deleteOthersPushers,
  deletePusher,
  listPushers,
  type PusherAddress,
  type PusherSettings,
  putPusher,
} from "../../store/push/pushers.ts";

const NOTIFY_PATH = "/_matrix/push/v1/notify";

interface PusherRequest extends Omit<PusherSettings, "data" | "enabled"> {
  url: string;
  data: JsonObject;
  /** If true, other users' pushers with the same app ID and pushkey are kept. */
  append: boolean;
  /** The switch of MSC3881, and the device whose pusher the client takes this to be. */
  enabled: boolean | undefined;
  deviceId: string | undefined;
}

export async function setPusher(
  server: Server,
  requester: Requester,
  request: PusherRequest,
): Promise<void> {
  checkGatewayUrl(server, request.url);
  const pusher = {
    ...request,
    data: JSON.stringify(request.data),
    enabled: Number(request.enabled ?? true),
    // A session that switches another's pusher does not take it over.
    keepsDevice: request.enabled !== undefined && request.deviceId !== requester.deviceId,
  };
  const newId = randomToken(12);
  const [, , before, pusherId] = await server.db
    .batch([
      // Without the guard, a request in flight at logout could give a pusher to the device's next
      // login.
      server.caller ? known(0) : guardToken(requester.tokenHash),
      request.append ? known(undefined) : deleteOthersPushers(requester.userKey, pusher),
      listPushers(requester.userKey),
      putPusher(requester, pusher, { newId, newVersion: randomToken(9) }),
    ])
    .catch(async (error: unknown) => {
      if (!violates(error, "stale")) throw error;
      if (!(await server.db.run(isStillAuthenticated(server, requester)))) throw unknownToken();
      throw invalidParam(`An account may have at most ${PUSHER_LIMITS.pushersPerUser} pushers`);
    });
  const earlier = before.find((each) => each.pusherId === pusherId);
  if (!earlier) return;
  // New data may fix a failing pusher, so it resets the back-off. Apps also set the same pusher at
  // every start, which only brings the next retry forward.
  const outbox = objectStub(server, "OUTBOXES", outboxOfPusher(earlier.pusherId));
  await (earlier.data === pusher.data ? outbox.retrySooner() : outbox.resetBackOff());
}

export async function setEmailPusher(
  server: Server,
  userKey: number,
  request: EmailPusherRequest,
): Promise<void> {
  if (!canSendEmail(server)) throw invalidParam("This server cannot send email");
  if (request.appId !== EMAIL_APP_ID) throw invalidParam(`app_id must be ${EMAIL_APP_ID}`);
  const pusher = { ...request, pushkey: canonicalEmail(request.pushkey) };
  if (await server.db.run(putEmailPusher(userKey, pusher, randomToken(24)))) return;
  throw matrixError(400, "M_THREEPID_NOT_FOUND", "Add that email address to your account first");
}

export async function removePusher(
  { db }: Server,
  userKey: number,
  address: PusherAddress,
): Promise<void> {
  await db.batch([
    deletePusher(userKey, address),
    address.appId === EMAIL_APP_ID
      ? deleteEmailPusher(userKey, canonicalEmail(address.pushkey))
      : known(0),
  ]);
}

/** Checks a push gateway's URL. With ALLOW_PRIVATE_ADDRESSES, it may be private and plain HTTP. */
function checkGatewayUrl({ settings }: Server, text: string): void {
  const url = URL.parse(text);
  const allowsPrivate = settings.ALLOW_PRIVATE_ADDRESSES;
  if (url?.protocol !== "https:" && !(allowsPrivate && url?.protocol === "http:"))
    throw invalidParam("data.url must be an HTTPS URL");
  if (url.pathname !== NOTIFY_PATH)
    throw invalidParam(`data.url must have the path ${NOTIFY_PATH}`);
  if (url.username || url.password) throw invalidParam("data.url must not hold a password");
  if (!allowsPrivate && isPrivateHost(url)) throw invalidParam("data.url must be a public address");
}

/** A user's pushers, as they and an admin are shown them. */
export async function presentPushers({ db }: Server, userKey: number): Promise<object[]> {
  const [http, email] = await db.batch([listPushers(userKey), listEmailPushers(userKey)]);
  return [
    ...http.map((pusher) => present("http", pusher)),
    ...email.map((pusher) => present("email", pusher)),
  ];
}

const present = (kind: string, pusher: PusherSettings & { deviceId?: string }): object => ({
  kind,
  app_id: pusher.appId,
  pushkey: pusher.pushkey,
  app_display_name: pusher.appDisplayName,
  device_display_name: pusher.deviceDisplayName,
  profile_tag: pusher.profileTag ?? undefined,
  lang: pusher.lang,
  data: parseJson(pusher.data),
  "org.matrix.msc3881.enabled": pusher.enabled === 1,
  "org.matrix.msc3881.device_id": pusher.deviceId,
});
