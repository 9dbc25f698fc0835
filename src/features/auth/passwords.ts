import type { Server } from "../../core/server/server.ts";
import { forbidden } from "../../protocol/errors.ts";

/** Whatever takes a password from a user, to check it or to set it, calls this first. */
export function requirePasswords({ settings }: Server): void {
  if (!settings.PASSWORDS) throw forbidden("Passwords are off on this server. Use single sign-on");
}
