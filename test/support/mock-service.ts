import { once } from "node:events";
import { createServer, type IncomingHttpHeaders } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";

export interface ServiceRequest {
  path: string;
  headers: IncomingHttpHeaders;
  body: string;
}

/** A JSON service on loopback. `answer` gives the body of a 200 reply, a status alone, or a Response. */
export async function startService(
  answer: (request: ServiceRequest) => Promise<object | number> | object | number,
) {
  const received: ServiceRequest[] = [];
  const listener = createServer((incoming, response) => {
    void text(incoming).then(async (body) => {
      const request = { path: incoming.url ?? "", headers: incoming.headers, body };
      received.push(request);
      const reply = await answer(request);
      const [status, json] =
        reply instanceof Response
          ? [reply.status, await reply.json()]
          : typeof reply === "number"
            ? [reply, {}]
            : [200, reply];
      response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(json));
    });
  });
  await once(listener.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${(listener.address() as AddressInfo).port}`,
    received,
    stop: () => listener.close().closeAllConnections(),
  };
}
