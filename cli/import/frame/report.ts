// What an import tells the operator. Everything that does not move is in it, with the reason.

const EXAMPLES = 3;

export interface Omission {
  subject: string;
  reason: string;
  count: number;
  examples: string[];
}

export class Report {
  /** How many of each subject have moved. */
  readonly moved: { subject: string; count: number }[] = [];
  readonly omissions: Omission[] = [];
  readonly notes = new Set<string>();

  /**
   * `subject` is a plural such as "accounts", and `reason` ends the sentence "They stay behind
   * because". The reason is the same for all that it applies to, and `example` names one of them.
   */
  leaveOut(subject: string, reason: string, example?: string, count = 1): void {
    if (count === 0) return;
    let omission = this.omissions.find(
      (seen) => seen.subject === subject && seen.reason === reason,
    );
    if (!omission) this.omissions.push((omission = { subject, reason, count: 0, examples: [] }));
    omission.count += count;
    if (example !== undefined && omission.examples.length < EXAMPLES)
      omission.examples.push(example);
  }

  /** Anything else that the operator must know, as whole sentences. */
  note(text: string): void {
    this.notes.add(text);
  }

  countLeftOut(subject: string): number {
    return this.omissions.reduce((sum, one) => sum + (one.subject === subject ? one.count : 0), 0);
  }
}
