import type { Route } from "../../route.ts";
import { creationRoutes } from "./creation.ts";
import { directoryRoutes } from "./directory.ts";
import { historyRoutes } from "./history.ts";
import { membershipRoutes } from "./membership.ts";
import { sendingRoutes } from "./sending.ts";
import { stateRoutes } from "./state.ts";

export const roomRoutes: Route[] = [
  ...creationRoutes,
  ...directoryRoutes,
  ...historyRoutes,
  ...membershipRoutes,
  ...sendingRoutes,
  ...stateRoutes,
];
