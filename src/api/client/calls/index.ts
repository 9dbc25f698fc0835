import type { Route } from "../../route.ts";
import { delayedEventRoutes } from "./delayed-events.ts";
import { delayingRoutes } from "./delaying.ts";
import { transportRoutes } from "./transports.ts";

export const callRoutes: Route[] = [...transportRoutes, ...delayingRoutes, ...delayedEventRoutes];
