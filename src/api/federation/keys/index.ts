import type { Route } from "../../route.ts";

export const serverKeyRoutes: Route[] = [];
