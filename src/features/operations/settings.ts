import * as z from "zod";
import { writeAndWake } from "../../core/notifier/write-and-wake.ts";
import type { Server } from "../../core/server/server.ts";
import { parseSetting, type SettingName, SETTINGS } from "../../platform/settings.ts";
import { forbidden, invalidParam, matrixError } from "../../protocol/errors.ts";
import { violates } from "../../store/database/database.ts";
import { together } from "../../store/database/sql.ts";
import { type Admin, logAction } from "../../store/server/admin-log.ts";
import { listStoredSettings } from "../../store/server/server.ts";
import { guardSettings, writeSettings } from "../../store/server/settings.ts";
import { listIdentitiesOf } from "../../store/users/user-views.ts";
import { findUser } from "../../store/users/users.ts";

const isSecret = (name: SettingName): boolean => SETTINGS.shape[name].meta()?.secret === true;

/** A variable of the Worker wins over whatever is stored. */
export const isOverridden = ({ env }: Server, name: SettingName): boolean =>
  env[name] !== undefined;

export interface Setting {
  name: SettingName;
  description: string;
  source: "variable" | "stored" | "default";
  /** As an operator would write it. Undefined for a secret. */
  text: string | undefined;
  isSet: boolean;
  /** All its possible values, if they are few. */
  choices: readonly string[] | undefined;
}

function textOf(value: unknown): string {
  if (Array.isArray(value)) return value.join(", ");
  return typeof value === "string" ? value : JSON.stringify(value);
}

function choicesOf(server: Server, name: SettingName): readonly string[] | undefined {
  if (typeof server.settings[name] === "boolean") return ["true", "false"];
  const schema: unknown = SETTINGS.shape[name].unwrap();
  return schema instanceof z.ZodEnum ? schema.options.map(String) : undefined;
}

export async function describeSettings(server: Server): Promise<Setting[]> {
  const stored = await server.db.run(listStoredSettings());
  return SETTINGS.keyof().options.map((name) => {
    const text = textOf(server.env[name] ?? stored[name] ?? server.settings[name]);
    const ownSource = stored[name] === undefined ? "default" : "stored";
    return {
      name,
      description: SETTINGS.shape[name].meta()?.description ?? "",
      source: isOverridden(server, name) ? "variable" : ownSource,
      text: isSecret(name) ? undefined : text,
      isSet: text !== "",
      choices: choicesOf(server, name),
    };
  });
}

/**
 * Stores and logs settings, as the text that an operator writes. `undefined` resets one to its
 * default. They apply from the next request, and `server` keeps the old ones. The caller based its
 * change on those, so the change is refused if they have been replaced meanwhile.
 */
export async function storeSettings(
  server: Server,
  admin: Admin,
  changes: Partial<Record<SettingName, string>>,
): Promise<void> {
  const values = (Object.keys(changes) as SettingName[]).map(
    (name): [SettingName, string | undefined] => [name, changes[name]?.trim()],
  );
  for (const [name, value] of values) {
    if (isOverridden(server, name)) {
      throw invalidParam(`${name} is set by a variable, and can only be changed there`);
    }
    if (value !== undefined) parseSetting(name, value);
  }
  if ("OIDC_PROVIDERS" in changes || "PASSWORDS" in changes)
    await refuseLockOut(server, admin, changes);
  const entries = values.map(([name, value]) =>
    logAction(admin, {
      action: value === undefined ? "Reset setting" : "Changed setting",
      target: name,
      detail: isSecret(name) ? undefined : value,
    }),
  );
  try {
    await writeAndWake(
      server,
      together([guardSettings(server.version), writeSettings(values), ...entries]),
    );
  } catch (error) {
    if (!violates(error, "stale")) throw error;
    throw matrixError(409, "M_UNKNOWN", "The settings changed just as you saved. Save again");
  }
}

/** An admin must keep a password that works, or a provider that they are linked to. */
export async function refuseLockOut(
  { db, settings }: Server,
  admin: Admin,
  changes: Partial<Record<SettingName, string>>,
): Promise<void> {
  const providers =
    "OIDC_PROVIDERS" in changes
      ? parseSetting("OIDC_PROVIDERS", changes.OIDC_PROVIDERS ?? "")
      : settings.OIDC_PROVIDERS;
  const passwords =
    "PASSWORDS" in changes
      ? parseSetting("PASSWORDS", changes.PASSWORDS ?? "true")
      : settings.PASSWORDS;
  if (passwords && !("OIDC_PROVIDERS" in changes)) return;
  const [user, identities] = await db.batch([
    findUser(admin.userId),
    listIdentitiesOf(admin.userId),
  ]);
  if (!user || (passwords && user.passwordHash !== null)) return;
  if (providers.some(({ issuer }) => identities.some((linked) => linked.issuer === issuer))) return;
  throw forbidden(
    passwords
      ? "You have no password, and without your provider you could not sign in again"
      : "With passwords off, you could not sign in again unless your account is linked to a provider",
  );
}
