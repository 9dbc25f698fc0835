import type { Route } from "../../route.ts";
import { destinationRoutes } from "./destinations.ts";
import { purgeRoutes } from "./purges.ts";
import { roomAdminRoutes } from "./rooms.ts";

export const moderationRoutes: Route[] = [...roomAdminRoutes, ...purgeRoutes, ...destinationRoutes];
