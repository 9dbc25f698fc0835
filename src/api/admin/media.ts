/** https://element-hq.github.io/synapse/latest/admin_api/media_admin_api.html */
import { deleteMedia } from "../../features/media/remove.ts";
import { parseMxc } from "../client/media/fields.ts";
import { type Route, route } from "../route.ts";

export const mediaAdminRoutes: Route[] = [
  route({
    method: "DELETE",
    path: "/_synapse/admin/v1/media/:serverName/:mediaId",
    access: "admin",
    async handle({ server, params }) {
      await deleteMedia(server, parseMxc(params));
      return { deleted_media: [params.mediaId], total: 1 };
    },
  }),
];
