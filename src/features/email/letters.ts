import type { Letter } from "../../remote/email.ts";
import type { Purpose } from "../../store/email-links.ts";

const ADDING = {
  subject: "Confirm your email address",
  wish: "add this email address to an account",
};
const RESETTING = { subject: "Reset your password", wish: "reset the password of your account" };

export const OCCASIONS: Record<Purpose, { subject: string; wish: string }> = {
  register: { ...ADDING, wish: "make an account with this email address" },
  add: ADDING,
  "add-by-page": ADDING,
  reset: RESETTING,
  "reset-by-page": RESETTING,
};

/** Nothing that the sender typed is in it, so it cannot be used to write to a stranger. */
export const letterFor = (purpose: Purpose, serverName: string, link: string): Letter => ({
  subject: `${OCCASIONS[purpose].subject} on ${serverName}`,
  text: [
    `Somebody has asked to ${OCCASIONS[purpose].wish} on the Matrix server ${serverName}.`,
    "If it was you, open this link within an hour:",
    link,
    "If it was not, ignore this email and nothing will change.\n",
  ].join("\n\n"),
});
