// What an import tells the operator. Everything that does not move is in it, with the reason.

const EXAMPLES = 3;

export interface Omission {
  subject: string;
  reason: string;
  count: number;
  examples: string[];
}

/** A report as JSON holds it. */
export interface Findings {
  omissions: Omission[];
  notes: string[];
  restrictions: string[];
}

export class Report {
  readonly omissions: Omission[];
  readonly notes: Set<string>;
  /** The options by which Synapse forbids something that Myelin has no way to forbid. */
  readonly restrictions: Set<string>;

  constructor(earlier?: Findings) {
    this.omissions = earlier?.omissions ?? [];
    this.notes = new Set(earlier?.notes);
    this.restrictions = new Set(earlier?.restrictions);
  }

  get findings(): Findings {
    const { omissions, notes, restrictions } = this;
    return { omissions, notes: [...notes], restrictions: [...restrictions] };
  }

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

  /** Names a restriction, which stops the import unless the operator has given it up. */
  cannotEnforce(option: string): void {
    this.restrictions.add(option);
    this.note(`${option} is given up, and no longer enforced.`);
  }

  countLeftOut(subject: string): number {
    return this.omissions.reduce((sum, one) => sum + (one.subject === subject ? one.count : 0), 0);
  }
}
