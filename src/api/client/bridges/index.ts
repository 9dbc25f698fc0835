import type { Route } from "../../route.ts";

export const bridgeRoutes: Route[] = [];
