import type { Route } from "../../route.ts";

export const relationRoutes: Route[] = [];
