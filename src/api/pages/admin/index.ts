import type { Route } from "../../route.ts";
import { bridgePages } from "./bridges.tsx";
import { invitationPages } from "./invitations.tsx";
import { logPages } from "./log.tsx";
import { noticePages } from "./notices.tsx";
import { overviewPages } from "./overview.tsx";
import { reportPages } from "./reports.tsx";
import { settingsPages } from "./settings.tsx";
import { userQuestionPages } from "./user-questions.tsx";
import { userPages } from "./user.tsx";
import { usersPages } from "./users.tsx";

export const consolePages: Route[] = [
  ...overviewPages,
  ...usersPages,
  ...userPages,
  ...userQuestionPages,
  ...invitationPages,
  ...reportPages,
  ...bridgePages,
  ...noticePages,
  ...settingsPages,
  ...logPages,
];
