// How an endpoint is declared. serve.ts enforces the declaration, and routes.ts lists them all.
import type * as z from "zod";
import type { Requester } from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import type { Env } from "../../platform/bindings.ts";
import type { Scope } from "../../platform/token-scopes.ts";
import type { Refusal } from "../../protocol/errors.ts";
import type { EventId, RoomAlias, RoomId, UserId } from "../../protocol/identifiers.ts";
import type { JsonObject } from "../../protocol/json.ts";
import type { BrowserSession } from "../../store/auth/browser-sessions.ts";
import type { RateName } from "./rates.ts";

/**
 * Who may open a page: any browser (`visitor`), a signed-in one (`browser`), or an admin's
 * (`console`). Declare pages with `page`.
 */
export type PageAccess = "visitor" | SignedIn;

export type SignedIn = "browser" | "console";

/**
 * Who may call a route: anyone (`public`), anyone but with the token checked if there is one
 * (`optional`), a `user`, a server `admin`, or a homeserver that signs its request (`server`).
 */
type Access = "public" | "optional" | "user" | "admin" | "server" | PageAccess;

/** Path parameters with these names are checked against the identifier grammar. */
export interface IdentifierParams {
  userId: UserId;
  roomId: RoomId;
  eventId: EventId;
  roomAlias: RoomAlias;
}

type ParamNames<Path> = Path extends `${string}/:${infer Name}/${infer Rest}`
  ? Name | ParamNames<`/${Rest}`>
  : Path extends `${string}/:${infer Name}`
    ? Name
    : never;

/** An empty state key may be left out of a path. */
type Params<Path> = {
  [Name in ParamNames<Path>]: Name extends keyof IdentifierParams
    ? IdentifierParams[Name]
    : Name extends "stateKey"
      ? string | undefined
      : string;
};

/** What a handler is given: the caller, the validated input and the server. */
export interface Call<Path = string, Who = Access, Body = unknown, Query = unknown> {
  server: Server;
  requester: Who extends "user" | "admin"
    ? Requester
    : Who extends "optional"
      ? Requester | undefined
      : undefined;
  /** The homeserver that signed the request. */
  origin: Who extends "server" ? string : undefined;
  session: Who extends SignedIn
    ? BrowserSession
    : Who extends "visitor"
      ? BrowserSession | undefined
      : undefined;
  params: Params<Path>;
  query: Query;
  /** Every value of a query parameter that may be repeated. */
  queries: (name: string) => string[];
  body: Body;
  /** The body as it was sent, with every key and the exact text of numbers. Store or sign this. */
  exactBody: () => JsonObject;
  /** The signed body as bytes, for one that is too large to parse whole. It is JSON or empty. */
  signedBody: Who extends "server" ? Uint8Array : undefined;
  request: Request;
  /** The client's IP address. */
  address: string;
  waitUntil: (work: Promise<unknown>) => void;
}

/** What a handler is given while the server has no name yet. The request's body is unread. */
export interface UnnamedCall extends Pick<Call, "request" | "address"> {
  env: Env;
}

export interface Definition<Path, Who, Body, Query> {
  method: "GET" | "POST" | "PUT" | "DELETE";
  /** The full path. A path under /_matrix/client/v3 is also served under r0. */
  path: Path;
  /** Other paths for the same endpoint, such as its unstable name. */
  aliases?: readonly string[];
  /** The route matches only requests with this query parameter, ahead of others on its path. */
  onlyWithQuery?: string;
  /** Unless this holds, every caller gets the 404 of an unknown path, which is what a probe reads. */
  servedIf?: (server: Server) => boolean;
  access: Who;
  /** A token of this scope may call the route too. Its `requester` has an ID, but no account. */
  scope?: Who extends "admin" ? Scope : never;
  /** Guests may call the route too. */
  guests?: true;
  /**
   * Saves a round trip: the handler starts for whoever the isolate recalls for this token. It must
   * confirm them, by `checkCaller`, `submitWriteFor` or a handoff, before it does anything in their name. If it ends
   * without doing so, its reply is dropped and the request is served again in full.
   */
  recallsCaller?: Who extends "user" ? "to read" | "to write" : never;
  /**
   * A server that signs its request is rate limited by its name, since many can share one address.
   */
  maySign?: Who extends "public" ? true : never;
  /** The route revokes its caller's token, so an unknown one may be a repeat. See `finishWakes`. */
  endsLogin?: true;
  /** A locked user may call the route. */
  whileLocked?: true;
  /** A suspended user may call the route, as they may any GET. */
  whileSuspended?: true;
  /** Replaces `handle` for a user under a shadow ban, with a reply that looks like success. */
  pretend?: Who extends "user" ? () => object : never;
  /**
   * The rate limit. It defaults to `federation` for a server and to `write` for others. A GET has
   * no limit by default, unless its caller is not signed in.
   */
  rate?: RateName;
  /**
   * The request may store rows that no other quota bounds, so it counts against the user's storage.
   */
  stores?: true;
  /** The schema of the query string. It is given the first value of each parameter, as text. */
  query?: z.ZodType<Query>;
  /** The schema of the JSON body. A route without one leaves the body unread. */
  body?: z.ZodType<Body>;
  /** Reads a body of no bytes as `{}`, for the endpoints to which real clients send none. */
  emptyBody?: true;
  maxBodyBytes?: number;
  /** Returns the JSON of a 200 reply, a JsonStream of it, or a Response. Refuses by throwing a MatrixError. */
  handle: (call: Call<Path, Who, Body, Query>) => Promise<object> | object;
  /** Replaces `handle` until the server has a name. A route without it answers 503 until then. */
  whileUnnamed?: (call: UnnamedCall) => Promise<object> | object;
  /**
   * Handles a request with an operator's token or a restore's key, and bypasses everything above.
   * The database may be half loaded, so nothing has been read from it, and this handler must check
   * the token itself.
   */
  restoring?: (call: UnnamedCall & { token: string }) => Promise<object>;
  /** Renders an error for a caller that does not read Matrix's errors, such as a browser. */
  refuse?: (refusal: Refusal, request: Request, env: Env) => Promise<Response> | Response;
}

export type Route = Definition<string, Access, unknown, unknown>;

/** Declares an endpoint. The types of its handler's arguments follow from the declaration. */
export const route = <Path extends string, Who extends Access, Body = undefined, Query = undefined>(
  definition: Definition<Path, Who, Body, Query>,
): Route => definition as unknown as Route;
