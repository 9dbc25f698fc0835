// What admins have set up through Synapse's admin API.
import type { Converter } from "../frame/converter.ts";
import { rowCount, tally, tallyCount } from "./counting.ts";
import { delegatesSignIn, REPLACED_BY_MAS } from "./mas-config.ts";

const TOKENS = "registration tokens";

export const registrationTokens: Converter = {
  name: "Registration tokens",
  async convert(run) {
    const { config, source, draft, report } = run;
    const rows = source.rows<Record<string, string | number | null>>(
      "SELECT token, uses_allowed, completed, expiry_time AS expires_at FROM registration_tokens",
    );
    for await (const row of rows) {
      if (delegatesSignIn(config)) {
        report.leaveOut(TOKENS, REPLACED_BY_MAS);
        continue;
      }
      draft.insert("registration_tokens", row);
      tally(run, TOKENS);
    }
  },
  counts: [tallyCount(TOKENS, "registration_tokens")],
};

export const rateOverrides: Converter = {
  name: "Rate limits",
  async convert({ source, draft }) {
    const rows = source.rows<Record<string, string | number>>(
      `SELECT user_id, coalesce(messages_per_second, 0) AS per_second,
         coalesce(burst_count, 0) AS burst FROM ratelimit_override`,
    );
    for await (const row of rows) draft.insert("rate_overrides", row);
  },
  counts: [rowCount("users' own rate limits", "ratelimit_override", "rate_overrides")],
};
