import type { Distance } from "./distance.ts";
import type { Step } from "./measure.ts";
import type { Contender } from "./servers.ts";
import type { Stage } from "./stage.ts";

export interface Scenario {
  /** One for each client that works at the same time. */
  steps: Step[];
  /** A check that is too slow to make between steps. */
  verify?: () => Promise<void>;
}

export interface Workload {
  name: string;
  title: string;
  compare: "median" | "perSecond";
  /** How many times as fast as Synapse we aim to be. */
  target?: number;
  /** For a figure that is no comparison with another server. */
  myelinOnly?: true;
  /** It is also timed for a client that is far from the server. */
  fromAfar?: true;
  /** The same work at a smaller size, to set this one against. */
  baseline?: Workload;
  prepare(stage: Stage): Promise<Scenario>;
}

export const runsOn = ({ myelinOnly }: Workload, { name }: Contender): boolean =>
  !myelinOnly || name !== "synapse";

export const runsAt = ({ fromAfar }: Workload, { link }: Distance): boolean => fromAfar || !link;
