import type { Route } from "../../route.ts";

export const signalRoutes: Route[] = [];
