import type { Route } from "../../route.ts";
import { discoveryRoutes } from "../discovery.ts";
import { accountDataRoutes } from "./account-data.ts";
import { filterRoutes } from "./filters.ts";
import { profileRoutes } from "./profiles.ts";
import { pushRuleRoutes } from "./push-rules.ts";
import { tagRoutes } from "./tags.ts";

export const userDataRoutes: Route[] = [
  ...discoveryRoutes,
  ...profileRoutes,
  ...accountDataRoutes,
  ...tagRoutes,
  ...filterRoutes,
  ...pushRuleRoutes,
];
