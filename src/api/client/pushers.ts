// https://spec.matrix.org/v1.19/client-server-api/#push-notifications
import * as z from "zod";
import {
  presentPushers,
  removePusher,
  setEmailPusher,
  setPusher,
} from "../../features/push/set-pusher.ts";
import { invalidParam } from "../../protocol/errors.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { parseShape } from "../http/input.ts";
import { type Route, route } from "../http/route.ts";
import { anyObject, optional } from "../http/schemas.ts";

const MAX_PUSHER_BYTES = 16_384;
/** The spec sets the limits on `pushkey` and `app_id`. */
const MAX_PUSHKEY_BYTES = 512;
const MAX_APP_ID_LENGTH = 64;

const address = z.object({
  kind: z.enum(["http", "email"]).nullable(),
  app_id: z.string().min(1).max(MAX_APP_ID_LENGTH),
  pushkey: z
    .string()
    .min(1)
    .refine((key) => Buffer.byteLength(key) <= MAX_PUSHKEY_BYTES, "Too long"),
});

const settings = z.object({
  app_display_name: z.string(),
  device_display_name: z.string(),
  profile_tag: optional(z.string()),
  lang: z.string(),
  data: anyObject,
  append: optional(z.boolean()),
  "org.matrix.msc3881.enabled": optional(z.boolean()),
  "org.matrix.msc3881.device_id": optional(z.string()),
});

const gateway = z.object({ data: z.object({ url: z.string(), format: optional(z.string()) }) });

export const pusherRoutes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/v3/pushers",
    access: "user",
    handle: async ({ server, requester }) => ({
      pushers: await presentPushers(server, requester.userKey),
    }),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/v3/pushers/set",
    access: "user",
    stores: true,
    whileSuspended: true,
    // What else is required depends on `kind`.
    body: z.looseObject({}),
    maxBodyBytes: MAX_PUSHER_BYTES,
    async handle({ server, requester, body, exactBody, request }) {
      const { kind, app_id: appId, pushkey } = parseShape(address, body, invalidParam);
      if (kind === null) {
        await removePusher(server, requester.userKey, { appId, pushkey });
        return {};
      }
      const given = parseShape(settings, body, invalidParam);
      const data = exactBody().data as JsonObject;
      const pusher = {
        appId,
        pushkey,
        appDisplayName: given.app_display_name,
        deviceDisplayName: given.device_display_name,
        profileTag: given.profile_tag ?? null,
        lang: given.lang,
        enabled: given["org.matrix.msc3881.enabled"],
      };
      if (kind === "email") {
        const { origin } = new URL(request.url);
        await setEmailPusher(server, requester.userKey, {
          ...pusher,
          data: JSON.stringify(data),
          origin,
        });
        return {};
      }
      await setPusher(server, requester, {
        ...pusher,
        url: parseShape(gateway, body, invalidParam).data.url,
        data,
        append: given.append ?? false,
        deviceId: given["org.matrix.msc3881.device_id"],
      });
      return {};
    },
  }),
];
