import { accountRoutes } from "./client/accounts/index.ts";
import { roomRoutes } from "./client/rooms/index.ts";
import { syncRoutes } from "./client/sync.ts";
import { userDataRoutes } from "./client/user-data/index.ts";
import type { Route } from "./route.ts";

/** Every endpoint that the server has. */
export const ROUTES: readonly Route[] = [
  ...accountRoutes,
  ...userDataRoutes,
  ...roomRoutes,
  ...syncRoutes,
];
