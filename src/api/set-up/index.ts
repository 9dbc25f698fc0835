import type { Route } from "../route.ts";
import { doctorRoutes } from "./doctor.tsx";
import { firstRunPages } from "./first-run.tsx";
import { homePage } from "./home.tsx";
import { serverRoutes } from "./server.ts";
import { supportRoute } from "./support.ts";
import { welcomePage } from "./welcome.tsx";

export const setUpRoutes: Route[] = [
  homePage,
  ...firstRunPages,
  welcomePage,
  ...serverRoutes,
  ...doctorRoutes,
  supportRoute,
];
