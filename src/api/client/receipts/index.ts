import type { Route } from "../../route.ts";

export const receiptRoutes: Route[] = [];
