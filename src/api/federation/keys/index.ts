import { openIdRoutes } from "../openid.ts";
import { queryRoutes } from "../queries.ts";
import type { Route } from "../../route.ts";
import { identityRoutes } from "./identity.ts";
import { notaryRoutes } from "./notary.ts";

export const serverKeyRoutes: Route[] = [
  ...identityRoutes,
  ...notaryRoutes,
  ...queryRoutes,
  ...openIdRoutes,
];
