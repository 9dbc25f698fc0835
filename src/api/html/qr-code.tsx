import type { JSX } from "hono/jsx/jsx-runtime";
import { renderSVG } from "uqr";

/** The code is black on white in dark mode too, with the margin that scanners need. */
export function QrCode({ of, label }: { of: string; label: string }): JSX.Element {
  const svg = renderSVG(of, { border: 4, pixelSize: 1 });
  return <img class="qr" src={`data:image/svg+xml;base64,${btoa(svg)}`} alt={label} />;
}
