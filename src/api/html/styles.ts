/** The icon of every page: a nerve fibre in its sheath. */
export const ICON = `data:image/svg+xml,${encodeURIComponent(
  `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">
    <rect width="32" height="32" rx="9" fill="#0b7268"/>
    <g stroke="#fff" stroke-linecap="round">
      <path d="M6 26 26 6" stroke-width="1.5"/>
      <path d="m10.5 21.5 2.5-2.5m6-6 2.5-2.5" stroke-width="6"/>
    </g>
  </svg>`.replaceAll(/\n\s*/g, ""),
)}`;

/** The CSS that is inlined in every page. The Content Security Policy allows it by its hash. */
export const STYLES = `
:root {
  --page: #f3f5f5; --card: #fff; --text: #172221; --muted: #566563; --line: #dde3e2;
  --edge: #7f8e8c; --accent: #0b7268; --on-accent: #fff; --tint: #e6f3f1;
  --danger: #b3261e; --danger-tint: #fcebea; --warning-tint: #fdf3d8;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #0e1413; --card: #182120; --text: #e7eeed; --muted: #9fb0ad; --line: #2b3836;
    --edge: #6a7c79; --accent: #5fd0c2; --on-accent: #06211e; --tint: #17332f;
    --danger: #ff9d94; --danger-tint: #3d1d1b; --warning-tint: #383015;
  }
}
* { box-sizing: border-box; margin: 0; }
html { background: var(--page); color: var(--text); font: 100%/1.5 system-ui, sans-serif; }
body {
  display: grid; grid-template-columns: minmax(0, 1fr); gap: 1.25rem; max-width: 29rem;
  margin: auto; padding: clamp(1.5rem, 8vw - 1rem, 5rem) 1rem 2rem; overflow-wrap: anywhere;
}
body.wide { max-width: 40rem; }
header { display: flex; gap: .625rem; align-items: center; justify-content: center; font-size: 1.125rem; font-weight: 600; }
footer { color: var(--muted); font-size: .8125rem; text-align: center; }
main, form, section { display: grid; grid-template-columns: minmax(0, 1fr); gap: 1.125rem; }
main { padding: clamp(1.25rem, 5vw, 2rem); border: 1px solid var(--line); border-radius: 1rem; background: var(--card); }
section { padding-top: 1.25rem; border-top: 1px solid var(--line); }
h1 { font-size: 1.5rem; line-height: 1.25; letter-spacing: -.01em; }
h2 { font-size: 1.0625rem; }
a { color: var(--accent); text-underline-offset: .15em; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }

nav { display: flex; flex-wrap: wrap; gap: .25rem; justify-content: center; }
nav a { padding: .625rem clamp(.625rem, 3vw, 1rem); white-space: nowrap; border-radius: 2rem; color: var(--muted); font-weight: 600; text-decoration: none; }
nav a:hover { color: var(--text); }
nav a[aria-current] { background: var(--card); box-shadow: 0 0 0 1px var(--line); color: var(--accent); }

.field { display: grid; gap: .375rem; }
.field label { font-size: .9375rem; font-weight: 600; }
.field :is(input, select, textarea) {
  width: 100%; min-height: 2.875rem; padding: 0 .75rem; border: 1px solid var(--edge);
  border-radius: .5rem; background: none; color: inherit; font: inherit;
}
.field input[type="file"] { padding: .625rem .75rem; }
.field select { background: var(--card); }
.field textarea { padding: .625rem .75rem; resize: vertical; }
.field textarea.code { font: .875rem/1.5 ui-monospace, monospace; white-space: pre; }
.field :focus-visible { outline-offset: -1px; }
.field :disabled { border-color: var(--line); color: var(--muted); }
.checkbox { display: flex; gap: .75rem; cursor: pointer; }
.checkbox input { flex: none; width: 1.25rem; height: 1.25rem; margin-top: .125rem; accent-color: var(--accent); }
.hint { display: block; color: var(--muted); font-size: .875rem; font-weight: 400; }

button, .button {
  display: block; padding: .625rem 1.25rem; border: 1px solid transparent; border-radius: .5rem;
  background: var(--accent); color: var(--on-accent); font: inherit; font-weight: 600;
  text-align: center; text-decoration: none; cursor: pointer;
}
button:hover, .button:hover { filter: brightness(1.1); }
.quiet { border-color: var(--edge); background: none; color: var(--text); }
.danger { background: var(--danger); color: var(--card); }
.buttons { display: flex; flex-wrap: wrap; gap: .75rem; }
.buttons > * { flex: 1 1 auto; }
@media (min-width: 36rem) {
  .wide form > button { justify-self: start; }
  .wide .buttons > * { flex: none; }
}

.notice { padding: .75rem 1rem; border-radius: .5rem; font-size: .9375rem; }
.error { background: var(--danger-tint); color: var(--danger); }
.warning { background: var(--warning-tint); }
.success { background: var(--tint); }
.code { font-family: ui-monospace, monospace; white-space: nowrap; }
.links { display: flex; flex-wrap: wrap; gap: .25rem 1.25rem; justify-content: center; font-size: .9375rem; }
.clients { display: grid; gap: inherit; }
@media (max-width: 30rem) { .clients > :last-child { order: -1; } }
.address { display: block; margin-top: .375rem; padding: .5rem; border-radius: .5rem; background: var(--page); text-align: center; user-select: all; }
.qr { justify-self: center; width: 12rem; height: 12rem; border-radius: .5rem; }
.points { margin-top: .25rem; padding-left: 1.25rem; }

.identity { display: flex; gap: .75rem; align-items: center; padding: .75rem; border-radius: .75rem; background: var(--page); }
.identity div { display: grid; justify-items: start; }
.identity a { font-size: .875rem; }
.avatar {
  display: grid; flex: none; place-items: center; width: 2.5rem; height: 2.5rem; border-radius: 50%;
  background: var(--accent); color: var(--on-accent); font-weight: 600; text-transform: uppercase;
  position: relative; overflow: hidden;
}
.avatar img { position: absolute; inset: 0; width: 100%; height: 100%; object-fit: cover; background: var(--card); }

.rows { padding: 0; border: 1px solid var(--line); border-radius: .75rem; list-style: none; }
.rows li + li { border-top: 1px solid var(--line); }
.rows a {
  display: flex; gap: 1rem; align-items: center; justify-content: space-between; padding: .75rem 1rem;
  border-radius: .75rem; color: inherit; font-weight: 600; text-decoration: none;
}
.rows a:hover { color: var(--accent); }
.rows a::after { content: ""; flex: none; width: .5rem; height: .5rem; border: solid var(--edge); border-width: 2px 2px 0 0; rotate: 45deg; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .375rem 1.5rem; }
dt { color: var(--muted); }
`;
