import type { Route } from "../../route.ts";
import { ownAccountRoutes } from "./account.ts";
import { deviceRoutes } from "./devices.ts";
import { loginRoutes } from "./login.ts";
import { registrationRoutes } from "./registration.ts";

export const accountRoutes: Route[] = [
  ...registrationRoutes,
  ...loginRoutes,
  ...ownAccountRoutes,
  ...deviceRoutes,
];
