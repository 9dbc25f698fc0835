// The endpoints of `myelin keys`.
import * as z from "zod";
import { exportKeys, importKey, rotateKey } from "../../features/operations/signing-keys.ts";
import { type Route, route } from "../http/route.ts";

export const signingKeyRoutes: Route[] = [
  route({
    method: "POST",
    path: "/_myelin/admin/v1/signing_key/export",
    access: "admin",
    handle: ({ server, requester }) => exportKeys(server, requester),
  }),

  route({
    method: "POST",
    path: "/_myelin/admin/v1/signing_key/rotate",
    access: "admin",
    handle: async ({ server, requester }) => ({ key_id: await rotateKey(server, requester) }),
  }),

  route({
    method: "PUT",
    path: "/_myelin/admin/v1/signing_key",
    access: "admin",
    body: z.object({
      key_id: z
        .string()
        .regex(/^ed25519:\w{1,200}$/, "Expected ed25519: and then letters, digits or _"),
      seed: z
        .string()
        .regex(/^[A-Za-z\d+/]{42}[AEIMQUYcgkosw048]$/, "Expected 32 bytes as unpadded base64"),
    }),
    async handle({ server, requester, body }) {
      await importKey(server, requester, { keyId: body.key_id, seed: body.seed });
      return {};
    },
  }),
];
