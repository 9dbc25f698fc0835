-- Receipts and read markers change these rows often, and each change of an indexed column is billed
-- as another row. So `position` may run ahead of the row's latest change, which is at `changed_at`.
-- Later changes use up the headroom between the two, and leave the index alone.
ALTER TABLE rooms ADD COLUMN headroom INTEGER NOT NULL DEFAULT 0;

ALTER TABLE rooms ADD COLUMN changed_at INTEGER AS (position - headroom);

ALTER TABLE account_data ADD COLUMN headroom INTEGER NOT NULL DEFAULT 0;

ALTER TABLE account_data ADD COLUMN changed_at INTEGER AS (position - headroom);
