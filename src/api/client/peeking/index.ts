import type { Route } from "../../route.ts";

export const peekingRoutes: Route[] = [];
