import { MatrixError } from "../../protocol/errors.ts";

/** https://www.rfc-editor.org/rfc/rfc6749#section-5.2 */
export const oauthError = (error: string, description: string, status = 400): MatrixError =>
  new MatrixError({ status, body: { error, error_description: description } });

export const invalidGrant = (description: string): MatrixError =>
  oauthError("invalid_grant", description);
