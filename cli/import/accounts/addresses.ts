// Email addresses, and the identity servers that they were published on.
import { canonicalEmail, isEmailAddress } from "../../../src/protocol/third-party.ts";
import type { Converter, Import } from "../frame/converter.ts";
import { rowCount, tally, tallyCount } from "./counting.ts";
import { delegatesSignIn, REPLACED_BY_MAS } from "./mas-config.ts";
import { findActiveOwner } from "./owners.ts";

export interface AddressRow {
  user_id: string;
  address: string;
  validated_at: number;
  added_at: number;
}

export function addAddress(run: Import, subject: string, row: AddressRow): void {
  const { draft, report } = run;
  const { user_id: userId, validated_at, added_at } = row;
  const userKey = findActiveOwner(run, subject, userId);
  if (!userKey) return;
  if (!isEmailAddress(row.address))
    return report.leaveOut(subject, "they are not email addresses", userId);
  const address = canonicalEmail(row.address);
  if (draft.get("SELECT 1 FROM email_addresses WHERE address = ?", address))
    return report.leaveOut(subject, "the same address was added to an account earlier", userId);
  draft.insert("email_addresses", { address, user_key: userKey, validated_at, added_at });
  tally(run, subject);
}

const [ADDRESSES, BINDINGS] = ["addresses", "addresses on identity servers"];

export const addresses: Converter = {
  name: "Addresses",
  async convert(run) {
    const { config, source, draft, report } = run;
    const rows = source.rows<AddressRow>("SELECT * FROM user_threepids ORDER BY added_at");
    for await (const row of rows) {
      if (delegatesSignIn(config)) report.leaveOut(ADDRESSES, REPLACED_BY_MAS);
      else addAddress(run, ADDRESSES, row);
    }
    const bindings = source.rows<Record<"user_id" | "medium" | "address" | "id_server", string>>(
      "SELECT user_id, medium, address, id_server FROM user_threepid_id_server",
    );
    for await (const { user_id, ...binding } of bindings) {
      const userKey = findActiveOwner(run, BINDINGS, user_id);
      if (userKey) draft.insert("identity_bindings", { user_key: userKey, ...binding });
    }
  },
  counts: [
    tallyCount(ADDRESSES, "user_threepids"),
    rowCount(BINDINGS, "user_threepid_id_server", "identity_bindings"),
  ],
};
