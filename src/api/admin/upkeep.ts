import { runUpkeepNow } from "../../features/operations/upkeep.ts";
import { type Route, route } from "../http/route.ts";

export const upkeepRoutes: Route[] = [
  route({
    method: "POST",
    path: "/_myelin/admin/v1/upkeep",
    access: "admin",
    handle: ({ server, requester }) => runUpkeepNow(server, requester),
  }),
];
