// https://spec.matrix.org/v1.19/server-server-api/#transactions
import { DELIVERY_LIMITS } from "../platform/limits-delivery.ts";
import { parseJson } from "../protocol/json.ts";
import { federationFetch, type Origin, path } from "./federation.ts";
import { errorFrom } from "./outbound.ts";

export interface OutgoingTransaction {
  id: string;
  ts: number;
  /** Each as JSON text. */
  pdus: string[];
  edus: string[];
}

/** Statuses that blame what was sent. Any other may pass, as a 401 does once our key is found. */
const REFUSALS = new Set([400, 413, 422]);

/** Throws a RemoteError unless the server gave its verdict on the transaction's content. */
export async function sendTransaction(
  server: Origin,
  destination: string,
  { id, ts, pdus, edus }: OutgoingTransaction,
): Promise<"accepted" | "refused"> {
  const response = await federationFetch(server, {
    destination,
    method: "PUT",
    path: path`/_matrix/federation/v1/send/${id}`,
    body: {
      origin: server.name,
      origin_server_ts: ts,
      pdus: pdus.map((text) => parseJson(text)),
      edus: edus.map((text) => parseJson(text)),
    },
    timeoutMs: DELIVERY_LIMITS.transactionMs,
  });
  if (!response.ok && !REFUSALS.has(response.status)) throw await errorFrom(destination, response);
  // The reply may list PDUs that were rejected, but sending them again would change nothing.
  // Reading it to the end leaves the connection fit for the next transaction.
  await response.arrayBuffer();
  return response.ok ? "accepted" : "refused";
}
