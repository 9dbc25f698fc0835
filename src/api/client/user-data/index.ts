import type { Route } from "../../route.ts";

export const userDataRoutes: Route[] = [];
