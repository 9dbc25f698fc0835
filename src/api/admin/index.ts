import type { Route } from "../route.ts";
import { registrationTokenRoutes } from "./registration-tokens.ts";
import { sharedSecretRoutes } from "./shared-secret.ts";

export const adminRoutes: Route[] = [...sharedSecretRoutes, ...registrationTokenRoutes];
