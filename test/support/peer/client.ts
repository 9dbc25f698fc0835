import { parseJson } from "../../../src/protocol/json.ts";
import { signRequest } from "../../../src/protocol/x-matrix.ts";
import { Client, type Reply, type RequestOptions } from "../client.ts";
import type { Server } from "../server.ts";
import { fullPath } from "./listener.ts";
import type { Peer } from "./peer.ts";

/** Sends a peer's signed requests to one server, over TLS if that server federates. */
export class PeerClient extends Client {
  readonly #peer: Peer;

  constructor(server: Server, peer: Peer) {
    super(server);
    this.#peer = peer;
  }

  override request(
    method: string,
    target: string,
    json?: unknown,
    options?: RequestOptions,
  ): Promise<Reply> {
    return super.request(method, fullPath(target), json, options);
  }

  protected override get baseUrl(): string {
    return this.server.httpsUrl ?? this.server.url;
  }

  protected override authorization(method: string, url: URL, payload: unknown): string {
    const { name: origin, key } = this.#peer;
    const uri = url.pathname + url.search;
    const content = typeof payload === "string" ? parseJson(payload) : undefined;
    return signRequest({ method, uri, origin, destination: this.server.name, content }, key);
  }
}
