import { searchAdminRoutes } from "../../admin/search.ts";
import type { Route } from "../../route.ts";
import { peopleRoutes } from "./people.ts";
import { roomFindingRoutes } from "./rooms.ts";
import { searchRoutes } from "./search.ts";

export const findingRoutes: Route[] = [
  ...searchRoutes,
  ...searchAdminRoutes,
  ...peopleRoutes,
  ...roomFindingRoutes,
];
