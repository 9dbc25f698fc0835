import { isOperatorToken } from "../features/set-up/operator.ts";
import { RESTORE_KEY_PREFIX } from "../platform/archive.ts";
import { LIMITS } from "../platform/limits/requests.ts";
import { networkOf } from "../platform/network.ts";
import { invalidParam } from "../protocol/errors.ts";
import { relayError, RemoteError } from "../remote/errors.ts";
import { admit, findToken, type HttpContext } from "./admit.ts";
import { withoutUnsoundItems } from "./federation/separable.ts";
import { checkParams, parseJsonInput, parseShape, readText } from "./input.ts";
import { throttle } from "./rates.ts";
import { jsonReply } from "./replies.ts";
import type { Call, Route } from "./route.ts";

/** Takes a request through everything that its route declares, then calls the handler. */
export async function serve(route: Route, context: HttpContext): Promise<Response> {
  const address = context.req.header("CF-Connecting-IP") ?? "";
  const token = route.restoring && findToken(context);
  if (
    route.restoring &&
    token &&
    (isOperatorToken(token) || token.startsWith(RESTORE_KEY_PREFIX))
  ) {
    const { env, req } = context;
    return jsonReply(await route.restoring({ env, request: req.raw, address, token }));
  }
  const { server, requester, origin, session, text } = await admit(route, context, address);

  const rate = route.rate ?? defaultRate(route);
  if (rate) throttle(server, rate, requester?.userId ?? origin ?? networkOf(address));

  const params = context.req.param();
  checkParams(params);
  try {
    const result = await route.handle({
      server,
      requester,
      origin,
      session,
      params,
      query: route.query && parseShape(route.query, context.req.query(), invalidParam),
      queries: (name) => context.req.queries(name) ?? [],
      ...(await readBody(route, context.req.raw, text)),
      request: context.req.raw,
      address,
      waitUntil: (work) => context.executionCtx.waitUntil(work),
    });
    return result instanceof Response ? result : jsonReply(result);
  } catch (error) {
    throw error instanceof RemoteError ? relayError(error) : error;
  }
}

function defaultRate({ access, method }: Route): Route["rate"] {
  if (access === "server") return "federation";
  return method === "GET" ? undefined : "write";
}

async function readBody(
  route: Route,
  request: Request,
  alreadyRead: string | undefined,
): Promise<Pick<Call, "body" | "exactBody">> {
  if (!route.body) return { body: undefined, exactBody: () => ({}) };
  const { maxBodyBytes = LIMITS.bodyBytes, maxJsonDepth = LIMITS.jsonDepth } = route;
  let text = alreadyRead ?? (await readText(request, maxBodyBytes));
  if (text === "" && route.emptyBody) text = "{}";
  if (route.separableLists) text = withoutUnsoundItems(text, route.separableLists, maxJsonDepth);
  const { exact, shaped } = parseJsonInput(route.body, text, maxJsonDepth);
  return { body: shaped, exactBody: () => exact };
}
