import { MatrixError } from "../../src/protocol/errors.ts";

/** The status and errcode that `action` fails with, as in "400 M_BAD_JSON", or "accepted". */
export function refusalOf(action) {
  try {
    action();
    return "accepted";
  } catch (error) {
    if (!(error instanceof MatrixError)) throw error;
    return `${error.refusal.status} ${error.refusal.body.errcode}`;
  }
}
