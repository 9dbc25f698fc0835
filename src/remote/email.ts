// https://developers.cloudflare.com/email-service/api/send-emails/workers-api/
import type { Env } from "../platform/bindings.ts";
import { logFailure } from "../platform/log.ts";
import type { Settings } from "../platform/settings.ts";

interface Mailer {
  name: string;
  env: Pick<Env, "EMAIL">;
  settings: Pick<Settings, "EMAIL_FROM">;
}

export interface EmailContent {
  subject: string;
  text: string;
  headers?: Record<string, string>;
}

export const canSendEmail = ({ env, settings }: Mailer): boolean =>
  env.EMAIL !== undefined && settings.EMAIL_FROM !== "";

/** Returns whether Cloudflare accepted the email. */
export async function sendEmail(
  mailer: Mailer,
  to: string,
  letter: EmailContent,
): Promise<boolean> {
  const from = { name: mailer.name, email: mailer.settings.EMAIL_FROM };
  try {
    return (await mailer.env.EMAIL?.send({ from, to, ...letter })) !== undefined;
  } catch (error) {
    logFailure("sending email failed", error);
    return false;
  }
}
