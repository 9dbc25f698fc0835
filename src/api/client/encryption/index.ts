import type { Route } from "../../route.ts";

export const encryptionRoutes: Route[] = [];
