/** The most events in each list of a reply to our join. The last commit holds the state in memory. */
export const JOIN_LIMITS = { state: 50_000, auth_chain: 150_000 } as const;
