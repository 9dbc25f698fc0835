import { checkSetting, type SettingName, SETTINGS } from "../../platform/settings.ts";
import { invalidParam } from "../../protocol/errors.ts";
import { type Admin, logAction } from "../../store/admin-log.ts";
import { writeSettings } from "../../store/settings.ts";
import type { Server } from "../server.ts";

export const isSecret = (name: SettingName): boolean =>
  SETTINGS.shape[name].meta()?.secret === true;

/** A variable of the Worker wins over whatever is stored. */
export const isOverridden = ({ env }: Server, name: SettingName): boolean =>
  env[name] !== undefined;

/**
 * Stores settings, as the text that an operator writes, and logs them. Undefined goes back to the
 * default. They hold from the next request: `server` keeps the old ones.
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
    const problem = value === undefined ? undefined : checkSetting(name, value);
    if (problem) throw invalidParam(problem);
  }
  const entries = values.map(([name, value]) =>
    logAction(admin, {
      action: value === undefined ? "Reset setting" : "Changed setting",
      target: name,
      detail: isSecret(name) ? undefined : value,
    }),
  );
  await server.db.batch([writeSettings(values), ...entries]);
}
