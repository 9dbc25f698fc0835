import fs from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { passwords } from "../../../cli/import/accounts/passwords.ts";
import { readConfig } from "../../../cli/import/frame/config.ts";
import type { Import } from "../../../cli/import/frame/converter.ts";
import { Draft } from "../../../cli/import/frame/draft.ts";
import { Report } from "../../../cli/import/frame/report.ts";
import { newFolder } from "../backup/archives.ts";

test.for<[string, boolean]>([
  ["{}", false],
  ["{enabled: false}", true],
  ["{enabled: only_for_reauth}", true],
  // The passwords were another system's, so users need new ones here.
  ["{localdb_enabled: false}", false],
])("password_config: %s turns passwords off: %s", async ([option, isOff]) => {
  const folder = await newFolder();
  fs.writeFileSync(join(folder, "a.yaml"), `server_name: localhost\npassword_config: ${option}`);
  const [draft, report] = [new Draft(folder, undefined), new Report()];
  onTestFinished(() => draft.close());
  const source = { count: async () => 0, rows: () => [] };
  const config = readConfig(["a.yaml"], folder);
  await passwords.convert({ config, source, draft, report } as unknown as Import);
  const stored = draft.get("SELECT value FROM settings WHERE name = 'PASSWORDS'");
  expect(stored?.value).toBe(isOff ? "false" : undefined);
  expect([...report.notes].join().includes("ADMIN_RESET_TOKEN")).toBe(isOff);
});
