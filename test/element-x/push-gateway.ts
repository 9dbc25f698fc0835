import { once } from "node:events";
import { createServer } from "node:https";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";
import type { Tls } from "../support/authority.ts";

/**
 * Accepts every notification, and lists them at `/received` in place of waking a phone.
 * https://spec.matrix.org/v1.19/push-gateway-api/
 */
export async function startPushGateway({ cert, key }: Tls) {
  const received: unknown[] = [];
  const server = createServer({ cert, key }, (request, response) => {
    const reply = (body: unknown, status = 200) =>
      response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(body));
    switch (`${request.method} ${request.url}`) {
      case "GET /received":
        return reply(received);
      case "POST /_matrix/push/v1/notify":
        return void json(request).then(
          (body) => {
            received.push(body);
            reply({ rejected: [] });
          },
          () => reply({ errcode: "M_NOT_JSON" }, 400),
        );
      default:
        return reply({ errcode: "M_UNRECOGNIZED" }, 404);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `https://127.0.0.1:${(server.address() as AddressInfo).port}`,
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
}
