// The doctor's checks, and the verdicts that a check can give.
/** The most characters of another host's reply that a finding quotes. */
const MAX_QUOTE_LENGTH = 200;

/** The checks that only `myelin doctor --deep` makes. */
export const DEEP_CHECKS = {
  d1_latency: "D1's latency",
  d1_region: "D1's region",
  triggers: "Triggers",
  hibernation: "A wake through hibernation",
  alarms: "Alarms",
  scrypt: "Password hashing",
  r2: "R2",
  thumbnails: "Thumbnails",
};

export type DeepCheck = keyof typeof DEEP_CHECKS;

export const CHECKS = {
  server: "The server",
  bindings: "Bindings",
  migrations: "Migrations",
  history: "Moved history",
  client_discovery: "Discovery by apps",
  server_discovery: "Discovery by servers",
  keys: "Signing keys",
  signed_request: "Signed requests",
  post_quantum: "Post-quantum TLS",
  ...DEEP_CHECKS,
};

export const REPORT_IT = "If this persists, put the doctor's output in a bug report.";

/** `warning` is for what works but lacks something, and `unknown` for what could not be tested. */
export type Verdict =
  | { status: "ok"; detail: string; fix?: undefined }
  | { status: "unknown"; detail: string; fix?: string }
  | { status: "warning" | "failed"; detail: string; fix: string };

export type Finding = Verdict & { check: keyof typeof CHECKS };

export const ok = (detail: string): Verdict => ({ status: "ok", detail });

export const unknown = (detail: string, fix?: string): Verdict => ({
  status: "unknown",
  detail,
  fix,
});

export const warning = (detail: string, fix: string): Verdict => ({
  status: "warning",
  detail,
  fix,
});

export const failed = (detail: string, fix: string): Verdict => ({ status: "failed", detail, fix });

export const quote = (value: unknown): string =>
  (JSON.stringify(value) ?? "nothing").slice(0, MAX_QUOTE_LENGTH).toWellFormed();
