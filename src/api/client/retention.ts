// https://github.com/matrix-org/matrix-spec-proposals/pull/1763
import { describeRetention, lifetimesOf } from "../../features/moderation/lifetimes.ts";
import { route } from "../http/route.ts";

export const retentionRoutes = [
  route({
    method: "GET",
    path: "/_matrix/client/unstable/org.matrix.msc1763/retention/configuration",
    access: "user",
    guests: true,
    handle: ({ server }) => describeRetention(lifetimesOf(server.settings)),
  }),
];
