/** What one part of the benchmark found. */
export interface Findings {
  /** Markdown. */
  lines: string[];
  /** Each target that was missed. */
  misses: string[];
}

const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const figure = (value: number): string => digits.format(value);

export const whole = (value: number): string => Math.round(value).toLocaleString("en");

export function table(header: string[], rows: string[][]): string[] {
  const alignment = header.map((_, column) => (column === 0 ? "---" : "---:"));
  return [header, alignment, ...rows].map((row) => `| ${row.join(" | ")} |`);
}
