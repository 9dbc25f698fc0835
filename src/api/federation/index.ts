import type { Route } from "../route.ts";
import { federatedKeyRoutes } from "./encryption.ts";
import { eventRoutes } from "./events.ts";
import { federatedFindingRoutes } from "./finding.ts";
import { membershipRoutes } from "./membership.ts";
import { transactionRoutes } from "./transactions.ts";

export const federatedRoomRoutes: Route[] = [
  ...eventRoutes,
  ...federatedKeyRoutes,
  ...federatedFindingRoutes,
  ...membershipRoutes,
  ...transactionRoutes,
];
