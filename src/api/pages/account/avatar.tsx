// The pages call an avatar a picture, as chat apps do.
import type { JSX } from "hono/jsx/jsx-runtime";
import type { Server } from "../../../core/server/server.ts";
import { requireMedia } from "../../../features/media/download.ts";
import { openThumbnail } from "../../../features/media/thumbnails.ts";
import { maxFileBytes, uploadMedia } from "../../../features/media/upload.ts";
import { changeProfile, requireLocalProfile } from "../../../features/users/profiles.ts";
import { FORM_LIMITS } from "../../../platform/limits/accounts.ts";
import { MEGABYTE } from "../../../platform/limits/media.ts";
import { invalidParam, notFound, userSuspended } from "../../../protocol/errors.ts";
import { type JsonObject, textOrNothing } from "../../../protocol/json.ts";
import { formatMxc, type Mxc, readMxc, sniffImageType } from "../../../protocol/media.ts";
import { Field, Form } from "../../html/components.tsx";
import { page } from "../../html/page.tsx";
import { plainRefusalView, refusePage } from "../../html/refusals.tsx";
import { pageFileReply } from "../../http/media-replies.ts";
import { route } from "../../http/route.ts";

const PATH = "/account/avatar";

const avatarOf = ({ avatar_url }: JsonObject): Mxc | undefined =>
  readMxc(textOrNothing(avatar_url) ?? "");

export const avatarUrl = (profile: JsonObject): string | undefined => avatarOf(profile) && PATH;

export function AvatarForms(props: { server: Server; profile: JsonObject }): JSX.Element {
  const megabytes = Math.min(maxFileBytes(props.server), FORM_LIMITS.fileBytes) / MEGABYTE;
  return (
    <section>
      <Form action={PATH} sendsFile>
        <Field
          label="Picture"
          hint={`A JPEG, PNG, GIF or WebP image of up to ${megabytes} MB.`}
          name="picture"
          type="file"
          accept="image/jpeg,image/png,image/gif,image/webp"
        />
        <button>Change picture</button>
      </Form>
      {props.profile.avatar_url !== undefined && (
        <Form action={`${PATH}/remove`}>
          <button class="quiet">Remove picture</button>
        </Form>
      )}
    </section>
  );
}

export const avatarRoutes = [
  // The media API takes no cookie, so this gives a browser its own user's avatar, and no other file.
  route({
    method: "GET",
    path: PATH,
    access: "browser",
    async handle({ server, session: { userId } }) {
      const mxc = avatarOf(await requireLocalProfile(server, userId));
      if (!mxc) throw notFound("You have no picture");
      const media = await requireMedia(server, mxc, { waitMs: 0, remoteFor: userId });
      const size = { width: 96, height: 96, method: "crop" } as const;
      return pageFileReply(await openThumbnail(server, { ...media, ...mxc }, size));
    },
    refuse: (refusal, request, env) =>
      refusePage(refusal, { request, env, view: plainRefusalView() }),
  }),

  page({
    method: "POST",
    path: PATH,
    access: "browser",
    stores: true,
    async handle({ server, session, file }) {
      if (session.suspended) throw userSuspended();
      const contentType = file && sniffImageType(file);
      if (!contentType) throw invalidParam("Choose a JPEG, PNG, GIF or WebP image");
      const mxc = await uploadMedia(server, {
        userKey: session.userKey,
        chunks: [file],
        expectedSize: file.length,
        contentType,
        fileName: null,
      });
      await changeProfile(server, session, "avatar_url", formatMxc(mxc));
      return { redirect: "/account", done: "Your picture has been changed." };
    },
  }),

  page({
    method: "POST",
    path: `${PATH}/remove`,
    access: "browser",
    stores: true,
    async handle({ server, session }) {
      if (session.suspended) throw userSuspended();
      await changeProfile(server, session, "avatar_url", undefined);
      return { redirect: "/account", done: "Your picture has been removed." };
    },
  }),
];
