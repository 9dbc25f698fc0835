import type { Route } from "../route.ts";
import { federatedKeyRoutes } from "./encryption.ts";
import { eventRoutes } from "./events.ts";
import { membershipRoutes } from "./membership.ts";
import { transactionRoutes } from "./transactions.ts";

export const federatedRoomRoutes: Route[] = [
  ...eventRoutes,
  ...federatedKeyRoutes,
  ...membershipRoutes,
  ...transactionRoutes,
];
