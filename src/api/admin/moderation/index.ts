import { federationPages } from "../../pages/admin/federation.tsx";
import { mediaPages } from "../../pages/admin/media.tsx";
import { roomPages } from "../../pages/admin/room.tsx";
import { roomListPages } from "../../pages/admin/rooms.tsx";
import type { Route } from "../../route.ts";
import { destinationRoutes } from "./destinations.ts";
import { purgeRoutes } from "./purges.ts";
import { roomAdminRoutes } from "./rooms.ts";

export const moderationRoutes: Route[] = [
  ...roomAdminRoutes,
  ...purgeRoutes,
  ...destinationRoutes,
  ...roomListPages,
  ...roomPages,
  ...mediaPages,
  ...federationPages,
];
