import type { Server } from "../../core/server/server.ts";
import { LIMITS } from "../../platform/limits/requests.ts";
import { tooLarge } from "../../protocol/errors.ts";
import {
  type Adjustment,
  adjustRule,
  contentPatternsOf,
  putRule,
  removeRule,
  requireRule,
  type RuleDraft,
  type RuleName,
  rulesetOf,
} from "../../protocol/push/rule-changes.ts";
import type { Ruleset } from "../../protocol/push/rules.ts";
import { CONTENT_PATTERN_CHARACTERS } from "../../store/push/push-settings.ts";
import { findAccountData } from "../../store/users/account-data.ts";
import { editAccountData, type LocalUser, PUSH_RULES } from "../users/account-data.ts";

export async function readRuleset({ db }: Server, user: LocalUser): Promise<Ruleset> {
  const changes = await db.run(findAccountData(user.userKey, PUSH_RULES));
  return rulesetOf(user.userId, changes?.content ?? {});
}

export const putPushRule = (server: Server, user: LocalUser, draft: RuleDraft): Promise<void> =>
  editAccountData(server, user, PUSH_RULES, (changes) => {
    const edited = putRule(changes, draft);
    const rules = Object.values(edited.added ?? {}).flat();
    if (rules.length > LIMITS.pushRulesPerUser) {
      throw tooLarge(`You may have at most ${LIMITS.pushRulesPerUser} push rules`);
    }
    if (rules.flatMap(contentPatternsOf).join("").length > CONTENT_PATTERN_CHARACTERS) {
      throw tooLarge(`Your keywords may total at most ${CONTENT_PATTERN_CHARACTERS} characters`);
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
