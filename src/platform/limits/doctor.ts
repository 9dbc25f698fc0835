export const DOCTOR_LIMITS = {
  /** For each request or handshake. */
  probeMs: 10_000,
  replyBytes: 200_000,
  redirects: 5,
  /** How much of another host's text a finding repeats. */
  quoteLength: 200,
} as const;
