// The place where two devices meet during QR sign-in. Whoever knows a session's ID may read, write
// and end it, since the new device has no account yet.
// https://github.com/matrix-org/matrix-spec-proposals/pull/4388
import type { Server } from "../../core/server/server.ts";
import { type Env, objectStub } from "../../platform/bindings.ts";
import { networkOf } from "../../platform/network.ts";
import { digest } from "../../platform/secrets.ts";
import { notFound, tooLarge } from "../../protocol/errors.ts";
import type {
  RendezvousSession,
  RendezvousWrite,
  WriteOutcome,
} from "../../store/oauth/rendezvous.ts";

export const MAX_PAYLOAD_BYTES = 4096;

const sessionsOf = (server: Server): ReturnType<Env["RENDEZVOUS"]["getByName"]> =>
  objectStub(server, "RENDEZVOUS", "sessions");

function checkSize(data: string): void {
  if (Buffer.byteLength(data) > MAX_PAYLOAD_BYTES)
    throw tooLarge(`The payload is over ${MAX_PAYLOAD_BYTES} bytes`);
}

function required<Found>(found: Found | undefined): Found {
  if (!found) throw notFound("There is no such rendezvous session. It may have expired");
  return found;
}

export async function createRendezvous(
  server: Server,
  { address, data }: { address: string; data: string },
): Promise<RendezvousSession> {
  checkSize(data);
  return sessionsOf(server).create(digest(networkOf(address)), data);
}

export const requireRendezvous = async (server: Server, id: string): Promise<RendezvousSession> =>
  required(await sessionsOf(server).find(id));

export async function writeRendezvous(
  server: Server,
  id: string,
  write: RendezvousWrite,
): Promise<WriteOutcome> {
  checkSize(write.data);
  return required(await sessionsOf(server).write(id, write));
}

export async function endRendezvous(server: Server, id: string): Promise<void> {
  required(await sessionsOf(server).delete(id));
}
