import type { Step } from "./measure.ts";
import type { Contender } from "./servers.ts";
import type { Stage } from "./stage.ts";

export interface Scenario {
  /** One for each client that works at the same time. */
  steps: Step[];
  /** A check that is too slow to make between steps. */
  verify?: () => Promise<void>;
  /** Ends whatever the scenario started for itself. */
  stop?: () => Promise<void>;
}

export interface Workload {
  name: string;
  title: string;
  compare: "median" | "perSecond";
  /** For a figure that is no comparison with another server. */
  only?: Contender["name"];
  /** The same work at a smaller size, to set this one against. */
  baseline?: Workload;
  prepare(stage: Stage): Promise<Scenario>;
}

export const runsOn = ({ only }: Workload, { name }: Contender): boolean =>
  only === undefined || only === name;
