import type { Route } from "../../route.ts";
import { crossSigningRoutes } from "./cross-signing.ts";
import { dehydrationRoutes } from "./dehydration.ts";
import { keyRoutes } from "./keys.ts";

export const encryptionRoutes: Route[] = [
  ...keyRoutes,
  ...crossSigningRoutes,
  ...dehydrationRoutes,
];
