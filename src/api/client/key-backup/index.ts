import type { Route } from "../../route.ts";
import { keyRoutes } from "./keys.ts";
import { versionRoutes } from "./versions.ts";

export const keyBackupRoutes: Route[] = [...versionRoutes, ...keyRoutes];
