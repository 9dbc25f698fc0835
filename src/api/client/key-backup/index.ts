import type { Route } from "../../route.ts";

export const keyBackupRoutes: Route[] = [];
