// The two forms of the rendezvous API for QR sign-in. MSC4108's, as it stood in 2024, has the payload
// as the body and the rest in headers. MSC4388's has it all in JSON.
import * as z from "zod";
import {
  createRendezvous,
  endRendezvous,
  MAX_PAYLOAD_BYTES,
  requireRendezvous,
  writeRendezvous,
} from "../../../features/oauth/rendezvous.ts";
import { forbidden, invalidParam, matrixError, missingParam } from "../../../protocol/errors.ts";
import type { RendezvousSession } from "../../../store/oauth/rendezvous.ts";
import { readText } from "../../http/input.ts";
import { publicUrlOf } from "../../http/public-url.ts";
import { CORS_HEADERS } from "../../http/replies.ts";
import { type Route, route } from "../../http/route.ts";

const CONFLICT = "The other device has written to the session meanwhile";

/** Anybody can write a payload, so a link to one must not show it under this server's name. */
function refuseNavigation({ headers }: Request): void {
  if (headers.get("Sec-Fetch-Mode") === "navigate")
    throw forbidden("A rendezvous session cannot be opened as a page");
}

function requireHeader({ headers }: Request, name: string): string {
  const value = headers.get(name);
  if (value === null) throw missingParam(`The ${name} header is required`);
  return value;
}

function readPayload(request: Request): Promise<string> {
  if (!/^text\/plain\s*(?:;|$)/i.test(requireHeader(request, "Content-Type")))
    throw invalidParam("Content-Type must be text/plain");
  return readText(request, MAX_PAYLOAD_BYTES);
}

/** A proxy that compresses a reply makes its ETag weak, and clients send back what they got. */
const sequenceTokenIn = (etag: string | null): string | undefined =>
  /^(?:W\/)?"([^"]*)"$/.exec(etag ?? "")?.[1];

/** matrix-rust-sdk needs the ETag and both dates on every reply, even a 304. */
const headersOf = (session: RendezvousSession): Record<string, string> => ({
  ...CORS_HEADERS,
  "Access-Control-Expose-Headers": "ETag",
  ETag: `"${session.sequenceToken}"`,
  Expires: new Date(session.expiresAt).toUTCString(),
  "Last-Modified": new Date(session.modifiedAt).toUTCString(),
  // `no-transform` asks Cloudflare not to compress the reply, and so to leave the ETag alone.
  "Cache-Control": "no-store, no-transform",
  Pragma: "no-cache",
  "X-Content-Type-Options": "nosniff",
});

/** https://github.com/matrix-org/matrix-spec-proposals/pull/4108 */
const msc4108Routes: Route[] = [
  route({
    method: "POST",
    path: "/_matrix/client/unstable/org.matrix.msc4108/rendezvous",
    access: "public",
    rate: "rendezvousWrite",
    async handle({ server, request, address }) {
      const session = await createRendezvous(server, { address, data: await readPayload(request) });
      const url = `${publicUrlOf(server, request)}/_matrix/client/unstable/org.matrix.msc4108/rendezvous/${session.id}`;
      return Response.json({ url }, { status: 201, headers: headersOf(session) });
    },
  }),

  route({
    method: "GET",
    path: "/_matrix/client/unstable/org.matrix.msc4108/rendezvous/:sessionId",
    access: "public",
    async handle({ server, request, params }) {
      refuseNavigation(request);
      const session = await requireRendezvous(server, params.sessionId);
      const headers = headersOf(session);
      if (sequenceTokenIn(request.headers.get("If-None-Match")) === session.sequenceToken)
        return new Response(null, { status: 304, headers });
      // Clients compare the whole header, so it must name no charset.
      return new Response(session.data, { headers: { ...headers, "Content-Type": "text/plain" } });
    },
  }),

  route({
    method: "PUT",
    path: "/_matrix/client/unstable/org.matrix.msc4108/rendezvous/:sessionId",
    access: "public",
    rate: "rendezvousWrite",
    async handle({ server, request, params }) {
      const sequenceToken = sequenceTokenIn(requireHeader(request, "If-Match"));
      if (sequenceToken === undefined) throw invalidParam("If-Match must be one ETag");
      const write = { sequenceToken, data: await readPayload(request) };
      const { session, isConflict } = await writeRendezvous(server, params.sessionId, write);
      const headers = headersOf(session);
      if (!isConflict) return new Response(null, { status: 202, headers });
      return Response.json(
        {
          errcode: "M_UNKNOWN",
          "org.matrix.msc4108.errcode": "M_CONCURRENT_WRITE",
          error: CONFLICT,
        },
        { status: 412, headers },
      );
    },
  }),

  route({
    method: "DELETE",
    path: "/_matrix/client/unstable/org.matrix.msc4108/rendezvous/:sessionId",
    access: "public",
    rate: "rendezvousWrite",
    async handle({ server, params }) {
      await endRendezvous(server, params.sessionId);
      return new Response(null, { status: 204, headers: CORS_HEADERS });
    },
  }),
];

/** Enough for a payload whose every byte is a JSON escape. */
const MAX_BODY_BYTES = 8 * MAX_PAYLOAD_BYTES;

const fieldsOf = ({ sequenceToken, expiresAt }: RendezvousSession): object => ({
  sequence_token: sequenceToken,
  expires_in_ms: Math.max(expiresAt - Date.now(), 0),
});

/** https://github.com/matrix-org/matrix-spec-proposals/pull/4388 */
const msc4388Routes: Route[] = [
  route({
    method: "GET",
    path: "/_matrix/client/unstable/io.element.msc4388/rendezvous",
    access: "public",
    handle: () => ({ create_available: true }),
  }),

  route({
    method: "POST",
    path: "/_matrix/client/unstable/io.element.msc4388/rendezvous",
    access: "public",
    rate: "rendezvousWrite",
    body: z.object({ data: z.string() }),
    maxBodyBytes: MAX_BODY_BYTES,
    async handle({ server, address, body: { data } }) {
      const session = await createRendezvous(server, { address, data });
      return { id: session.id, ...fieldsOf(session) };
    },
  }),

  route({
    method: "GET",
    path: "/_matrix/client/unstable/io.element.msc4388/rendezvous/:sessionId",
    access: "public",
    async handle({ server, request, params }) {
      refuseNavigation(request);
      const session = await requireRendezvous(server, params.sessionId);
      return { data: session.data, ...fieldsOf(session) };
    },
  }),

  route({
    method: "PUT",
    path: "/_matrix/client/unstable/io.element.msc4388/rendezvous/:sessionId",
    access: "public",
    rate: "rendezvousWrite",
    body: z.object({ sequence_token: z.string(), data: z.string() }),
    maxBodyBytes: MAX_BODY_BYTES,
    async handle({ server, params, body }) {
      const write = { sequenceToken: body.sequence_token, data: body.data };
      const { session, isConflict } = await writeRendezvous(server, params.sessionId, write);
      if (isConflict) throw matrixError(409, "IO_ELEMENT_MSC4388_CONCURRENT_WRITE", CONFLICT);
      return { sequence_token: session.sequenceToken };
    },
  }),

  route({
    method: "DELETE",
    path: "/_matrix/client/unstable/io.element.msc4388/rendezvous/:sessionId",
    access: "public",
    rate: "rendezvousWrite",
    async handle({ server, params }) {
      await endRendezvous(server, params.sessionId);
      return {};
    },
  }),
];

export const rendezvousRoutes: Route[] = [...msc4108Routes, ...msc4388Routes];
