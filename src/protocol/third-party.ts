// https://spec.matrix.org/v1.19/appendices/#3pid-types

export interface ThirdPartyId {
  medium: string;
  address: string;
}

/** Nothing that would let it stand for two recipients, or carry a name or a header. */
const EMAIL = /^[^\s\p{C}@<>()[\]\\,;:"]+@[\p{L}\p{M}\p{N}-]+(?:\.[\p{L}\p{M}\p{N}-]+)+$/u;

/** Unicode's case folding, which also turns ß into ss. It leaves the Turkish dotless i alone. */
const foldCase = (text: string): string =>
  text.replaceAll(/[^ı]/gu, (letter) => letter.toLowerCase().toUpperCase().toLowerCase());

export const isEmailAddress = (typed: string): boolean => EMAIL.test(typed.trim());

/** The one form in which an email address is stored, compared and written to. */
export const canonicalEmail = (typed: string): string => foldCase(typed.trim());

export const canonicalThirdPartyId = ({ medium, address }: ThirdPartyId): ThirdPartyId => ({
  medium,
  address: medium === "email" ? canonicalEmail(address) : address,
});
