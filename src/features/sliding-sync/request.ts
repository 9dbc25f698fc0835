import type { Requester } from "../../core/requester/authenticate.ts";
import type { Server } from "../../core/server/server.ts";
import type { ToDeviceToken } from "../../core/timeline/tokens.ts";
import type { RoomId } from "../../protocol/identifiers.ts";
import { positionIn, type RoomPositions } from "../../store/database/room-positions.ts";
import type { ListFilters } from "../../store/sync/room-lists.ts";
import type { Connection } from "./connection.ts";
import type { StatePattern } from "./required-state.ts";

/** The room config: what a list or a subscription asks for in each of its rooms. */
export interface RoomConfig {
  timelineLimit: number;
  requiredState: StatePattern[];
}

export interface List extends RoomConfig {
  /** The first and last index of each range, inclusive. */
  ranges: [number, number][];
  filters: ListFilters;
}

/** The lists and the subscriptions that an extension covers. Undefined stands for all. */
export interface Scope {
  lists: string[] | undefined;
  rooms: string[] | undefined;
}

/** What a request asks for. No parameter is sticky: nothing carries over from the last request. */
export interface RequestConfig {
  /** MSC4186 as it was accepted, or as it was deployed before. It affects only a reply's form. */
  dialect: "accepted" | "deployed";
  lists: Map<string, List>;
  subscriptions: Map<RoomId, RoomConfig>;
  /** An extension that is not enabled is undefined. */
  toDevice: { since: ToDeviceToken | undefined; limit: number } | undefined;
  e2ee: boolean;
  accountData: Scope | undefined;
  receipts: Scope | undefined;
  typing: Scope | undefined;
  /** Without `fields`, all are wanted. */
  profiles: (Scope & { fields: string[] | undefined }) | undefined;
  stickyEvents: { limit: number } | undefined;
  threadSubscriptions: { limit: number } | undefined;
}

/** What one read of a sliding sync starts from. */
export interface SlidingRequest {
  server: Server;
  viewer: Requester;
  config: RequestConfig;
  /**
   * A hash that is equal for two requests with the same lists, subscriptions and extension scopes.
   */
  fingerprint: string;
  /** The stream position that the connection has reached. */
  since: number | undefined;
  /** The rooms in which it has gone further, because it was sent their news. */
  roomPositions: RoomPositions;
  connection: Connection;
}

/** The stream position that the connection has reached in a room, or 0. */
export const sinceIn = ({ since = 0, roomPositions }: SlidingRequest, roomKey: number): number =>
  positionIn(roomKey, since, roomPositions);

/** The configs of all the lists and subscriptions. A request with none is sent no room. */
export const roomConfigsOf = ({ lists, subscriptions }: RequestConfig): RoomConfig[] => [
  ...lists.values(),
  ...subscriptions.values(),
];
