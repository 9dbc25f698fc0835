import * as z from "zod";
import { ROOM_VERSIONS } from "../protocol/room-versions.ts";

/** Every setting, as the text that an operator writes. docs/settings.md describes them. */
const SETTINGS = z.object({
  REGISTRATION: z.enum(["token", "open", "closed"]).default("token"),
  REGISTRATION_SHARED_SECRET: z.string().default(""),
  RATE_LIMITS: z.enum(["on", "off"]).default("on"),
  DEFAULT_ROOM_VERSION: z.enum(ROOM_VERSIONS).default("12"),
});

export type Settings = z.output<typeof SETTINGS>;
export type SettingName = keyof Settings;

const NAMES = Object.keys(SETTINGS.shape) as SettingName[];

/** Says what is wrong with a setting, or nothing if it is valid. */
export function checkSetting(name: string, value: string): string | undefined {
  const known = NAMES.find((candidate) => candidate === name);
  if (!known) return `${name} is not a setting. The settings are ${NAMES.join(", ")}`;
  const issue = SETTINGS.shape[known].safeParse(value.trim()).error?.issues[0];
  return issue && `${name}: ${issue.message}`;
}

/**
 * Takes each setting from the first source that has it, or else its default. A bad value is a
 * problem and never falls back, since the default may be laxer than what the operator meant.
 */
export function resolveSettings(
  sources: readonly Partial<Record<SettingName, unknown>>[],
): { settings: Settings } | { problem: string } {
  const chosen: Record<string, string> = {};
  for (const name of NAMES) {
    const value = sources.map((source) => source[name]).find((found) => found !== undefined);
    if (value === undefined) continue;
    // A variable in wrangler.toml may be written as a number or a boolean.
    const text = typeof value === "string" ? value : JSON.stringify(value);
    const problem = checkSetting(name, text);
    if (problem) return { problem };
    chosen[name] = text.trim();
  }
  return { settings: SETTINGS.parse(chosen) };
}
