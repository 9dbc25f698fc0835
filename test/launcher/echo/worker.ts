// A Worker that reports what reached it, to test the runtime apart from the homeserver.
import greeting from "./greeting.txt";

export * from "../../../src/index.ts";

export default {
  async fetch(request, env) {
    const { pathname } = new URL(request.url);
    if (pathname === "/stream") return new Response(request.body);
    if (pathname === "/redirect") return Response.redirect(new URL("/elsewhere", request.url).href);
    return Response.json({
      url: request.url,
      address: request.headers.get("CF-Connecting-IP"),
      cron: await env.KV.get("cron"),
      greeting,
    });
  },
  async scheduled({ cron }, env) {
    await env.KV.put("cron", cron);
  },
};
