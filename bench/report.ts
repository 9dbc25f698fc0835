import { availableParallelism, cpus, machine, totalmem, type } from "node:os";
import type { Measurement } from "./measure.ts";
import type { Contender } from "./servers.ts";
import { runsOn, type Workload } from "./workload.ts";

export interface Results {
  contender: Contender;
  description: string;
  /** A workload that failed is absent. */
  measurements: Map<Workload, Measurement>;
}

const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** The results as Markdown. */
export function report(workloads: Workload[], all: Results[]): string {
  const myelin = all.find(({ contender }) => contender.name === "myelin");
  const synapse = all.find(({ contender }) => contender.name === "synapse");
  const header = [
    "Workload",
    ...all.flatMap(({ contender }) => [contender.title, "p99", "Samples"]),
    ...(myelin && synapse ? ["Ratio"] : []),
  ];
  const rows = workloads.map((workload) => [
    workload.title,
    ...all.flatMap(({ contender, measurements }) =>
      runsOn(workload, contender) ? cells(workload, measurements.get(workload)) : ["", "", ""],
    ),
    ...(myelin && synapse ? [ratio(workload, myelin, synapse)] : []),
  ]);
  const alignment = header.map((_, column) => (column === 0 ? "---" : "---:"));
  return [
    ...[header, alignment, ...rows].map((row) => `| ${row.join(" | ")} |`),
    "",
    ...workloads.flatMap((workload) => growth(workload, myelin)),
    "Times are medians. Below 100 samples, p99 is the slowest of them.",
    `${all.map(({ description }) => description).join("; ")}.`,
    `${hardware()}.`,
  ].join("\n");
}

function cells(workload: Workload, measurement: Measurement | undefined): string[] {
  if (!measurement) return ["failed", "", ""];
  const median = `${figure.format(measurement.median)} ms`;
  const rate = `${figure.format(measurement.perSecond)}/s (${median})`;
  return [
    workload.compare === "median" ? median : rate,
    `${figure.format(measurement.p99)} ms`,
    String(measurement.samples),
  ];
}

/** How many times faster Myelin is. */
function ratio(workload: Workload, myelin: Results, synapse: Results): string {
  const ours = myelin.measurements.get(workload);
  const theirs = synapse.measurements.get(workload);
  if (!ours || !theirs) return "";
  const times =
    workload.compare === "median" ? theirs.median / ours.median : ours.perSecond / theirs.perSecond;
  return `${times.toFixed(1)}×`;
}

function growth(workload: Workload, myelin: Results | undefined): string[] {
  const { baseline } = workload;
  const larger = myelin?.measurements.get(workload);
  const smaller = baseline && myelin?.measurements.get(baseline);
  if (!larger || !smaller) return [];
  const times = (larger.median / smaller.median).toFixed(2);
  return [`On Myelin, "${workload.title}" takes ${times} times as long as "${baseline.title}".`];
}

export function hardware(): string {
  return [
    `${availableParallelism()} cores (${cpus()[0]?.model ?? "unknown"})`,
    `${Math.round(totalmem() / 2 ** 30)} GiB`,
    `${type()} ${machine()}`,
    `Node ${process.versions.node}`,
  ].join(", ");
}
