// The caller's side of a call to an object. objects.ts is the other.
import { ECHO } from "../../src/core/notifier/messages.ts";
import { type Invocation, isIdle, ledger, newInvocation, sizeOf } from "./ledger.ts";
import { enforce } from "./limits.ts";
import { roundTrip } from "./round-trip.ts";

export const TICKET_HEADER = "x-meter-ticket";

/** Async context does not cross into an object, so each call carries a ticket for its invocation. */
export const tickets = new Map<string, Invocation>();

interface MeteredStub extends DurableObjectStub {
  meterInvoke(ticket: string, method: string, args: unknown[]): Promise<unknown>;
}

function watchSocket(socket: WebSocket, caller: Invocation, name: string): void {
  caller.sockets.add(name);
  socket.addEventListener("close", () => caller.sockets.delete(name));
  socket.addEventListener("message", (event) => {
    if (ledger.socketsAreStalled) return event.stopImmediatePropagation();
    // A message that arrives during a call wakes nobody, and nor does an echo.
    if (isIdle(caller) && event.data !== ECHO) caller.clockAtWake = caller.clock;
  });
}

/** The first argument of a call to a notifier is a user, or a list of them. */
const usersIn = (argument: unknown): string[] =>
  [argument as { userId: string }].flat().map(({ userId }) => userId);

function meterStub(binding: string, open: () => DurableObjectStub): DurableObjectStub {
  const stub = open();
  const target = stub.name ?? stub.id.toString();

  function call<T>(
    method: string,
    { bytes, users }: { bytes: number; users: string[] | undefined },
    send: (to: MeteredStub, ticket: string, caller: Invocation) => Promise<T>,
  ): Promise<T> {
    return roundTrip({ kind: "object", binding, method, target, users }, bytes, async (trip) => {
      const callee = newInvocation(`${binding}.${method}`, trip.caller);
      callee.clock = trip.call.step;
      callee.trace.depth = Math.max(callee.trace.depth, callee.depth);
      enforce("nested object calls", callee.depth);
      enforce("bytes in an RPC message", bytes);
      const ticket = crypto.randomUUID();
      tickets.set(ticket, callee);
      try {
        return await send((trip.late ? open() : stub) as MeteredStub, ticket, trip.caller);
      } finally {
        tickets.delete(ticket);
        trip.reach(callee.clockAtReply ?? callee.clock);
      }
    });
  }

  const isNotifier = binding === "NOTIFIERS";

  function fetch(input: RequestInfo, init?: RequestInit): Promise<Response> {
    const subscription = new Headers(init?.headers).get("Subscription");
    const users = subscription ? usersIn(JSON.parse(subscription)) : undefined;
    return call("fetch", { bytes: 0, users }, async (to, ticket, caller) => {
      const request = new Request(input, init);
      request.headers.set(TICKET_HEADER, ticket);
      const response = await to.fetch(request);
      if (response.webSocket) watchSocket(response.webSocket, caller, users?.[0] ?? target);
      return response;
    });
  }

  return new Proxy({ id: stub.id, name: stub.name, fetch } as DurableObjectStub, {
    get(known, key) {
      if (key in known || typeof key === "symbol" || key === "then") return Reflect.get(known, key);
      return (...args: unknown[]) =>
        call(
          key,
          { bytes: sizeOf(args), users: isNotifier ? usersIn(args[0] ?? []) : undefined },
          (to, ticket) => to.meterInvoke(ticket, key, args),
        );
    },
  });
}

export function meterNamespace(binding: string, real: DurableObjectNamespace): object {
  type Options = DurableObjectNamespaceGetDurableObjectOptions;
  return {
    idFromName: (name: string) => real.idFromName(name),
    idFromString: (id: string) => real.idFromString(id),
    newUniqueId: () => real.newUniqueId(),
    get: (id: DurableObjectId, options?: Options) =>
      meterStub(binding, () => real.get(id, options)),
    getByName: (name: string, options?: Options) =>
      meterStub(binding, () => real.getByName(name, options)),
  };
}
