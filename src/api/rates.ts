import { isRateLimited, type Server } from "../features/server.ts";
import { OAUTH_RATES } from "../platform/limits/oauth.ts";
import { RATES } from "../platform/limits/requests.ts";
import { TRUST_RATES } from "../platform/limits/trust.ts";
import { RateLimiter } from "../platform/rate-limiter.ts";

const ALL_RATES = { ...RATES, ...OAUTH_RATES, ...TRUST_RATES };

export type Rate = keyof typeof ALL_RATES;

const limiter = new RateLimiter();

export function throttle(server: Server, rate: Rate, caller: string): void {
  if (isRateLimited(server)) limiter.take(`${rate} ${caller}`, ALL_RATES[rate]);
}
