export const JOIN_LIMITS = {
  /** In each list of the reply to our join. The last commit holds the whole state in memory. */
  events: { state: 50_000, auth_chain: 150_000 },
  /** Finding a server and its keys takes several calls, of which one invocation has only so many. */
  newServersPerStep: 100,
} as const;
