// The requests that the product sends out.
import { env } from "cloudflare:workers";
import { fetchLoopback } from "./loopback.ts";
import { ASKED_URL_HEADER, type Routes } from "./records.ts";
import { roundTrip } from "./round-trip.ts";

// The first routes come in a variable, since an alarm may fire before any command arrives.
let routes: Routes = JSON.parse(Reflect.get(env, "METER_ROUTES") ?? "{}");

export const setRoutes = (next: Routes): void => void (routes = next);

function reroute(request: Request): Request {
  const { host, pathname, search } = new URL(request.url);
  const route = routes[Object.hasOwn(routes, host) ? host : "*"];
  if (route === undefined) return request;
  if (route === null) throw new Error(`Network connection lost. The link to ${host} is cut.`);
  const rerouted = new Request(route + pathname + search, request);
  rerouted.headers.set(ASKED_URL_HEADER, request.url);
  return rerouted;
}

export const meterFetch =
  (send: (request: Request) => Promise<Response>): typeof fetch =>
  async (input, init) => {
    const request = new Request(input, init);
    const { method, url: target } = request;
    return roundTrip({ kind: "fetch", binding: "fetch", method, target }, 0, async () =>
      fetchLoopback(reroute(request), send),
    );
  };
