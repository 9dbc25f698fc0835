import { LIMITS } from "../../platform/limits.ts";
import { tooLarge } from "../../protocol/errors.ts";
import {
  type Adjustment,
  adjustRule,
  putRule,
  removeRule,
  requireRule,
  type RuleDraft,
  type RuleName,
  rulesetOf,
} from "../../protocol/push/rule-changes.ts";
import type { Ruleset } from "../../protocol/push/rules.ts";
import { findAccountData } from "../../store/account-data.ts";
import type { Server } from "../server.ts";
import { editAccountData, type LocalUser, PUSH_RULES } from "../user-data/account-data.ts";

export async function readRuleset({ db }: Server, user: LocalUser): Promise<Ruleset> {
  const changes = await db.run(findAccountData(user.userKey, PUSH_RULES));
  return rulesetOf(user.userId, changes?.content ?? {});
}

export const putPushRule = (server: Server, user: LocalUser, draft: RuleDraft): Promise<void> =>
  editAccountData(server, user, PUSH_RULES, (changes) => {
    const edited = putRule(changes, draft);
    if (Object.values(edited.added ?? {}).flat().length > LIMITS.pushRulesPerUser) {
      throw tooLarge(`You may have at most ${LIMITS.pushRulesPerUser} push rules`);
    }
    return edited;
  });

export const adjustPushRule = (
  server: Server,
  user: LocalUser,
  name: RuleName,
  adjustment: Adjustment,
): Promise<void> =>
  editAccountData(server, user, PUSH_RULES, (changes) =>
    adjustRule(changes, name.kind, requireRule(rulesetOf(user.userId, changes), name), adjustment),
  );

export const deletePushRule = (server: Server, user: LocalUser, name: RuleName): Promise<void> =>
  editAccountData(server, user, PUSH_RULES, (changes) =>
    removeRule(changes, name.kind, requireRule(rulesetOf(user.userId, changes), name)),
  );
