// The confirmation pages that are shown before a setting is saved, if saving would lose something.
import type { Child } from "hono/jsx";
import type { Server } from "../../../core/server/server.ts";
import { refuseLockOut, type Setting } from "../../../features/operations/settings.ts";
import { DAY_MS } from "../../../platform/durations.ts";
import { digest } from "../../../platform/secrets.ts";
import { parseSetting } from "../../../platform/settings.ts";
import { listPasswordOnly } from "../../../store/auth/linked-identities.ts";
import { measureUnusedFiles } from "../../../store/media/media-views.ts";
import { countMessagesBefore } from "../../../store/moderation/message-counts.ts";
import type { Admin } from "../../../store/server/admin-log.ts";
import { Notice } from "../../html/components.tsx";
import type { View } from "../../html/layout.tsx";
import { confirmView } from "./frame.tsx";
import { Facts, formatBytes, formatMessages, plural, Prose, UserLink } from "./parts.tsx";

/**
 * A hash of a setting's value, which tells whether it has changed since its form was opened. The
 * form of a secret setting does not read it.
 */
export const hashOfSetting = ({ text }: Setting): string =>
  text === undefined ? "" : digest(text);

const question = (
  words: { title: string; content: Child; button: string },
  fields: Record<string, string>,
): View =>
  confirmView("Settings", {
    ...words,
    content: [
      words.content,
      Object.entries(fields).map(([name, value]) => (
        <input type="hidden" name={name} value={value} />
      )),
    ],
    cancelUrl: "/admin/settings",
  });

const shown = (text = ""): Child => <Prose of={text || "empty"} />;

export const askAboutOverwriting = (setting: Setting, value: string): View =>
  question(
    {
      title: "Replace the newer value?",
      button: "Replace it",
      content: (
        <>
          <Notice kind="warning">
            This setting has changed since you opened it, so yours has not been saved.
          </Notice>
          <Facts of={{ "It is now": shown(setting.text), "You typed": shown(value) }} />
        </>
      ),
    },
    { value, opened: hashOfSetting(setting) },
  );

/** Asks only if passwords are turned off while some accounts have no other way in. */
export async function askAboutPasswords(
  server: Server,
  admin: Admin,
  setting: Setting,
  value: string,
): Promise<View | undefined> {
  const { db, settings } = server;
  const { name } = setting;
  if (name !== "PASSWORDS" || !settings[name] || parseSetting(name, value)) return undefined;
  await refuseLockOut(server, admin, { PASSWORDS: value });
  const issuers = settings.OIDC_PROVIDERS.map(({ issuer }) => issuer);
  const accounts = await listPasswordOnly(db, issuers);
  if (accounts.length === 0) return undefined;
  const admins = accounts.filter(({ admin }) => admin);
  const content = (
    <>
      <Notice kind="warning">
        This leaves {plural(accounts.length, "account")} with no way to sign in, for want of a link
        to a provider. Devices that are signed in stay so.
      </Notice>
      {admins.length > 0 && (
        <Facts
          of={{
            "Admins among them": admins.map(({ userId }) => (
              <div>
                <UserLink userId={userId} />
              </div>
            )),
          }}
        />
      )}
      <p>People link a provider on their account’s Security page, so ask them to do that first.</p>
    </>
  );
  return question(
    { title: "Turn passwords off?", content, button: "Turn them off" },
    { value, opened: hashOfSetting(setting), confirmed: "true" },
  );
}

const MAY_BE_LOST = (
  <p>A file is fetched again when it is wanted, but is lost if its server no longer has it.</p>
);

/** Asks only if the cache of other servers' files gets a limit, or a lower one. */
export function askAboutCacheSize(
  { settings }: Server,
  setting: Setting,
  value: string,
): View | undefined {
  const { name } = setting;
  if (name !== "REMOTE_MEDIA_CACHE_MB") return undefined;
  const [megabytes, kept] = [parseSetting(name, value), settings[name]];
  if (megabytes === 0 || (kept !== 0 && megabytes >= kept)) return undefined;
  const content = (
    <>
      <Notice kind="warning">
        Copies of other servers’ files will be deleted until the rest fit in {megabytes} MB. Those
        that were used least recently go first.
      </Notice>
      {MAY_BE_LOST}
    </>
  );
  return question(
    { title: `Keep only ${megabytes} MB of copies?`, content, button: "Lower the limit" },
    { value, opened: hashOfSetting(setting), confirmed: "true" },
  );
}

function askAboutSnapshots(
  { settings }: Server,
  setting: Setting,
  value: string,
): View | undefined {
  const days = parseSetting("SNAPSHOT_RETENTION_DAYS", value);
  if (days >= settings.SNAPSHOT_RETENTION_DAYS) return undefined;
  const which = days === 0 ? "All snapshots" : `Snapshots that are over ${plural(days, "day")} old`;
  return question(
    {
      title: days === 0 ? "Turn snapshots off?" : `Keep snapshots for ${plural(days, "day")}?`,
      content: <Notice kind="warning">{which} will be deleted for good within the hour.</Notice>,
      button: "Delete snapshots",
    },
    { value, opened: hashOfSetting(setting), confirmed: "true" },
  );
}

/** For each setting that erases messages, the rooms in which it does so. */
const ERASING = {
  MESSAGE_RETENTION_DAYS: "in every room and for every user",
  ROOM_RETENTION_DEFAULT_DAYS:
    "in every room that is not allowed a lifetime of its own, or sets none",
  ROOM_RETENTION_MIN_DAYS: "in any room whose admins, on this server or another, ask for that",
};

const erasesMessages = (name: string): name is keyof typeof ERASING => Object.hasOwn(ERASING, name);

/** Asks only if a retention period is turned on or shortened. */
export async function askAboutRetention(
  server: Server,
  setting: Setting,
  value: string,
): Promise<View | undefined> {
  const { name } = setting;
  if (name === "SNAPSHOT_RETENTION_DAYS") return askAboutSnapshots(server, setting, value);
  if (!erasesMessages(name) && name !== "REMOTE_MEDIA_RETENTION_DAYS") return undefined;
  const [days, kept] = [parseSetting(name, value), server.settings[name]];
  if (days === 0 || (kept !== 0 && days >= kept)) return undefined;
  const [period, before] = [plural(days, "day"), Date.now() - days * DAY_MS];
  const fields = { value, opened: hashOfSetting(setting), confirmed: "true" };

  if (erasesMessages(name)) {
    const messages = await server.db.run(countMessagesBefore(before));
    const content = (
      <>
        <Notice kind="warning">
          Every message that is over {period} old will be erased for good, {ERASING[name]}. That is{" "}
          {name === "MESSAGE_RETENTION_DAYS" ? "" : "up to "}
          {formatMessages(messages)} now, and others as they reach that age.
        </Notice>
        <p>
          Erasing starts within the hour, and turning it off brings nothing back. Uploaded files
          stay, and apps and other servers keep their own copies.
        </p>
      </>
    );
    const title = `Erase messages after ${period}?`;
    return question({ title, content, button: "Erase old messages" }, fields);
  }

  const { files, bytes } = await measureUnusedFiles(server.db, {
    whose: "remote",
    usedBefore: before,
  });
  const content = (
    <>
      <Notice kind="warning">
        Copies of other servers’ files will be deleted once nobody has opened them for {period}.
        That is {plural(files, "file")} ({formatBytes(bytes)}) now.
      </Notice>
      {MAY_BE_LOST}
    </>
  );
  const title = `Delete unused copies after ${period}?`;
  return question({ title, content, button: "Delete unused copies" }, fields);
}
