// https://openid.net/specs/openid-connect-backchannel-1_0.html#BCRequest
import { logOutForProvider } from "../../features/auth/sso-logout.ts";
import { requireProvider } from "../../features/auth/sso-provider.ts";
import { networkOf } from "../../platform/network.ts";
import { missingParam } from "../../protocol/errors.ts";
import { readForm } from "../http/input.ts";
import { refund } from "../http/rates.ts";
import { route } from "../http/route.ts";
import { oauthErrorReply } from "./refusals.ts";

export const providerLogoutRoute = route({
  method: "POST",
  path: "/sign-on/logout/:providerId",
  access: "public",
  rate: "sso",
  async handle({ server, params, request, address }) {
    const provider = requireProvider(server, params.providerId);
    const { logout_token: token } = await readForm(request);
    if (token === undefined) throw missingParam("logout_token is required");
    await logOutForProvider(server, provider, token);
    // A provider may sign all its users out from one address, and need not try again.
    refund(server, "sso", networkOf(address));
    return {};
  },
  refuse: oauthErrorReply,
});
