import type { Route } from "../route.ts";
import { authorisationPages } from "./authorise.tsx";
import { oauthDiscoveryRoutes } from "./discovery.ts";
import { linkPages } from "./link.tsx";
import { clientRegistrationRoute } from "./registration.ts";
import { tokenRoutes } from "./tokens.ts";
import { userinfoRoutes } from "./userinfo.ts";

export const oauthRoutes: Route[] = [
  ...oauthDiscoveryRoutes,
  clientRegistrationRoute,
  ...authorisationPages,
  ...linkPages,
  ...tokenRoutes,
  ...userinfoRoutes,
];
