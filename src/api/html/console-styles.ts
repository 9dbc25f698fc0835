/** The admin console's CSS, which is added after the styles that every page has. */
export const CONSOLE_STYLES = `
body.console { max-width: 76rem; padding-top: 1.25rem; gap: 1rem; }
.console header { justify-content: start; }
.console nav { gap: .125rem; }
.console nav a { border-radius: .5rem; white-space: nowrap; }
.console nav .aside { font-weight: 400; }
.console main { align-content: start; }
.console main form:not([role], :has(table)), .console form > section > .pair { max-width: 36rem; }
.console button, .console .button { padding: .5rem 1rem; font-size: .9375rem; white-space: nowrap; }
.console form > button, .console section > .button { justify-self: start; }
.console .buttons > * { flex: none; }
@media (max-width: 55.99rem) {
  .console .stats dd { font-size: 1.375rem; }
  .console header { padding-right: 6.5rem; }
  .console nav { display: grid; grid-template-columns: repeat(auto-fill, minmax(5.5rem, 1fr)); font-size: .8125rem; }
  .console nav a { padding: .5rem .125rem; text-align: center; }
  .console nav .aside { position: absolute; top: 1.125rem; right: 1rem; }
}
.console dl:not(.stats) { grid-template-columns: max-content minmax(0, 1fr); }
@media (max-width: 25.99rem) {
  .console h1 { font-size: 1.25rem; }
  .console dl:not(.stats) { grid-template-columns: minmax(0, 1fr); gap: 0; }
  .console dd + dt { margin-top: .5rem; }
}
@media (min-width: 56rem) {
  body.console { grid-template: auto 1fr auto / 11rem minmax(0, 1fr); column-gap: 1.5rem; min-height: 100vh; }
  .console header, .console footer { grid-column: 1 / -1; }
  .console header { padding-left: .5rem; }
  .console nav { position: sticky; top: 1rem; flex-direction: column; align-self: start; font-size: .9375rem; }
  .console nav a { padding: .375rem .75rem; }
  .console nav .aside { margin-top: 1rem; }
}
main > h2 { padding-top: 1.25rem; border-top: 1px solid var(--line); }
.muted { color: var(--muted); }
.empty { padding: 2rem 1rem; border: 1px dashed var(--line); border-radius: .75rem; color: var(--muted); text-align: center; }
pre { padding: .75rem 1rem; border-radius: .5rem; background: var(--page); font: .8125rem/1.5 ui-monospace, monospace; white-space: pre-wrap; }
pre.copy { font-size: 1rem; cursor: copy; user-select: all; }
details pre { overflow-x: auto; overflow-wrap: normal; }
pre.lines { overflow-x: auto; font-size: .8125rem; white-space: pre; }
.console .qr { justify-self: start; }
.id { display: inline-block; max-width: 100%; overflow-x: auto; overflow-wrap: normal; vertical-align: top; }
.notice { overflow-x: auto; overflow-wrap: normal; }
/* A phone hides its own scroll bars, and then nothing would show that there is more. */
:is(.id, .notice)::-webkit-scrollbar { height: 3px; }
:is(.id, .notice)::-webkit-scrollbar-thumb { background: var(--edge); }
a > .id { text-decoration: inherit; }
summary { color: var(--muted); font-size: .875rem; cursor: pointer; }
time { white-space: nowrap; }
.badge { display: inline-block; padding: .0625rem .5rem; border-radius: 1rem; font-size: .8125rem; font-weight: 600; white-space: nowrap; }
.badge:has(+ .badge) { margin-right: .25rem; }
.badge.plain { box-shadow: inset 0 0 0 1px var(--line); color: var(--muted); }
.badge.success { color: var(--accent); }

.stats { grid-template-columns: repeat(auto-fit, minmax(8rem, 1fr)); gap: .75rem; }
.stats div { display: grid; align-content: space-between; padding: .875rem 1rem; border-radius: .75rem; background: var(--page); }
.stats dt { font-size: .875rem; }
.stats dd { font-size: 1.625rem; font-weight: 600; letter-spacing: -.02em; }

.toolbar, .toolbar form { display: flex; gap: .5rem; }
.toolbar { flex-wrap: wrap; justify-content: space-between; }
.toolbar form[role] { flex: 0 1 26rem; min-width: 0; }
.toolbar input[type=search] {
  flex: 1; min-width: 0; padding: 0 .75rem; border: 1px solid var(--edge); border-radius: .5rem;
  background: none; color: inherit; font: inherit;
}

.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(12rem, 1fr)); gap: 1.125rem; }
blockquote { padding-left: 1rem; border-left: 3px solid var(--accent); white-space: pre-wrap; }
.conversation { display: grid; gap: .25rem; padding: 0; list-style: none; }
.conversation li { min-width: 0; padding: .5rem .75rem; border-radius: .5rem; }
.conversation li[aria-current] { background: var(--warning-tint); }
.conversation p { white-space: pre-line; }
.reported { max-width: 100%; border-radius: .5rem; }
.notice a { color: inherit; font-weight: 600; }

.chart { display: grid; grid-template: 11rem auto / max-content minmax(0, 1fr); gap: .5rem .75rem; color: var(--muted); font-size: .8125rem; }
.chart svg { width: 100%; height: 100%; overflow: visible; fill: var(--accent); }
.chart path { stroke: var(--line); vector-effect: non-scaling-stroke; }
.chart rect:hover { opacity: .7; }
.chart div { display: flex; justify-content: space-between; }
.chart .scale { flex-direction: column; line-height: 0; text-align: right; }
.chart .dates { grid-column: 2; }
progress { width: 100%; height: .625rem; overflow: hidden; border: 0; border-radius: 1rem; background: var(--line); appearance: none; }
progress::-webkit-progress-bar { background: none; }
progress::-webkit-progress-value { min-width: .625rem; border-radius: 1rem; background: var(--accent); }
progress::-moz-progress-bar { min-width: .625rem; border-radius: 1rem; background: var(--accent); }

table { width: 100%; border-collapse: collapse; font-size: .9375rem; font-variant-numeric: tabular-nums; }
th { color: var(--muted); font-size: .8125rem; text-align: left; white-space: nowrap; }
td:first-child { font-weight: 600; }
td a { text-decoration: none; }
td a:hover { text-decoration: underline; }
.console td button, .console td .button { width: max-content; padding: .25rem .625rem; font-size: .8125rem; }
td .buttons { flex-wrap: nowrap; gap: .375rem; }
td .checkbox > span { min-width: 0; }
td form { display: block; }
tbody tr { border-top: 1px solid var(--line); }
@media (min-width: 44rem) {
  th, td { padding: .625rem 1rem .625rem 0; }
  th:last-child, td:last-child { padding-right: 0; }
  th { padding-top: 0; }
  td { min-width: 7rem; }
  td .id { max-width: 30vw; }
  td:last-child { min-width: 0; }
  td[data-heading=""] > * { justify-content: end; margin-left: auto; }
}
@media (max-width: 43.99rem) {
  section > table tr:first-child { border-top: 0; padding-top: 0; }
  td .buttons { flex-wrap: wrap; }
  thead, td:empty { display: none; }
  tbody tr { display: grid; grid-template-columns: minmax(0, 1fr); gap: .25rem; padding: .75rem 0; }
  td + td { position: relative; min-height: 1.5em; padding-left: 6.5rem; }
  td + td::before { content: attr(data-heading); position: absolute; left: 0; color: var(--muted); }
}
`;
