import type { Converter } from "../frame/converter.ts";
import { accountData } from "./account-data.ts";
import { addresses } from "./addresses.ts";
import { rateOverrides, registrationTokens } from "./admin-choices.ts";
import { bridges } from "./bridges.ts";
import { dehydratedDevices, devices } from "./devices.ts";
import { keyBackups } from "./key-backups.ts";
import { mas } from "./mas.ts";
import { media } from "./media.ts";
import { passwords } from "./passwords.ts";
import { publicKeys } from "./public-keys.ts";
import { pushRules } from "./push-rules.ts";
import { pushers } from "./pushers.ts";
import { singleSignOn } from "./sso.ts";
import { tokens } from "./tokens.ts";
import { unsentMessages } from "./unsent-messages.ts";
import { userObjects } from "./user-objects.ts";
import { profiles, users } from "./users.ts";

/** All that belongs to users and not to rooms. Each may use the rows of those before it. */
export const ACCOUNT_CONVERTERS: Converter[] = [
  users,
  bridges,
  profiles,
  devices,
  mas,
  tokens,
  passwords,
  addresses,
  singleSignOn,
  registrationTokens,
  rateOverrides,
  publicKeys,
  dehydratedDevices,
  keyBackups,
  userObjects,
  unsentMessages,
  accountData,
  pushRules,
  pushers,
  media,
];
