import type { Route } from "../route.ts";

export const signOnRoutes: Route[] = [];
