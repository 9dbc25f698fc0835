import type { Route } from "../../route.ts";
import { creationRoutes } from "./creation.ts";
import { directoryRoutes } from "./directory.ts";
import { historyRoutes } from "./history.ts";
import { membershipRoutes } from "./membership.ts";
import { publishedRoutes } from "./published.ts";
import { sendingRoutes } from "./sending.ts";
import { stateRoutes } from "./state.ts";

export const roomRoutes: Route[] = [
  ...creationRoutes,
  ...directoryRoutes,
  ...historyRoutes,
  ...membershipRoutes,
  ...publishedRoutes,
  ...sendingRoutes,
  ...stateRoutes,
];
