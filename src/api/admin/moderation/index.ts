import type { Route } from "../../route.ts";

export const moderationRoutes: Route[] = [];
