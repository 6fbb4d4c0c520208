"""The style sheet of a report. It brings its own background, and touches nothing else in a notebook."""

STYLE = """
.jitfront {
  --paper: #fff; --panel: #f6f8fa; --ink: #1f2328; --quiet: #59636e; --rule: #d1d9e0; --mark: #fff3b8;
  --native: #17753a; --python: #9a4600; --python-back: #fff1e3; --kernel: #0a58b8; --kernel-back: #e6f1ff;
  --heat: #ffc1ba;
  --c0: #0969da; --c1: #b35900; --c2: #1a7f37; --c3: #8250df; --c4: #bf3989;
  --mono: ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace;
  background: var(--paper); color: var(--ink); font: 14px/1.45 system-ui, sans-serif; padding: 4px 20px 24px;
  color-scheme: light dark; overflow-wrap: anywhere;
}
@media (prefers-color-scheme: dark) {
  .jitfront {
    --paper: #0f1319; --panel: #171d26; --ink: #e3e9f0; --quiet: #9aa5b1; --rule: #37404b; --mark: #463d12;
    --native: #5ccb73; --python: #ffab5e; --python-back: #35220f; --kernel: #82bcff; --kernel-back: #13294a;
    --heat: #8a2b25;
    --c0: #58a6ff; --c1: #f0a04b; --c2: #56d364; --c3: #bc8cff; --c4: #f778ba;
  }
}
.jitfront article + article { border-top: 2px solid var(--rule); margin-top: 32px; }
.jitfront h1 { font-size: 22px; font-weight: 600; margin: 16px 0 4px; color: inherit; }
.jitfront h2 { font-size: 15px; font-weight: 600; margin: 18px 0 6px; color: inherit; }
.jitfront small { font-size: 13px; font-weight: 400; margin-left: 4px; }
.jitfront small, .jitfront .quiet, .jitfront .number { color: var(--quiet); }
.jitfront p, .jitfront ul { margin: 2px 0; }
.jitfront ul { padding-left: 18px; }
.jitfront a { color: var(--kernel); text-decoration: none; }
.jitfront a[href]:hover { text-decoration: underline; }
.jitfront nav { display: flex; flex-wrap: wrap; gap: 4px 24px; margin-top: 12px; }
.jitfront .columns, .jitfront .facts { display: flex; flex-wrap: wrap; gap: 0 24px; align-items: flex-start; }
.jitfront .facts section { flex: 1 1 280px; }
.jitfront .source { flex: 1 1 640px; min-width: 0; }
.jitfront .graph { flex: 0 1 500px; min-width: 0; position: sticky; top: 0; }
.jitfront .drawing { max-height: calc(100vh - 56px); overflow: auto; }
.jitfront :target { scroll-margin: 30vh 0; }

.jitfront .listing { border: 1px solid var(--rule); border-radius: 6px; padding: 4px 0; font: 12.5px/20px var(--mono); }
.jitfront .line { display: grid; grid-template-columns: 5ch 9ch minmax(0, 1fr); padding-right: 6px; }
.jitfront .number { text-align: right; user-select: none; }
.jitfront .status { padding-left: 1ch; user-select: none; color: var(--native); }
.jitfront .line.skipped, .jitfront .line.skipped .status { color: var(--quiet); }
.jitfront .line.python { background: var(--python-back); }
.jitfront .line.python .status, .jitfront .reason { color: var(--python); }
.jitfront .line:target { background: var(--mark); }
.jitfront .content { display: flex; flex-wrap: wrap; gap: 0 12px; }
.jitfront .code {
  white-space: pre-wrap; padding-left: calc(var(--indent) + 4ch); text-indent: calc(-4ch - var(--indent));
}
.jitfront .tags { display: flex; flex-wrap: wrap; justify-content: flex-end; gap: 0 4px; margin-left: auto; }
.jitfront .tag {
  font: 11.5px/16px system-ui, sans-serif; margin: 1px 0; padding: 0 7px; border-radius: 9px; align-self: start;
  border: 1px solid var(--rule); user-select: none;
}
.jitfront .tag.main { background: var(--kernel-back); border-color: transparent; }
.jitfront .reason {
  flex: 1 0 100%; box-sizing: border-box; padding: 0 0 3px var(--indent); font: 13px/18px system-ui, sans-serif;
}

.jitfront .kernels { display: grid; grid-template-columns: repeat(3, fit-content(25%)) minmax(0, 1fr); gap: 2px 16px; }
.jitfront .name { font-weight: 600; }
.jitfront .how { color: var(--native); }
.jitfront .times {
  display: grid; grid-template-columns: max-content max-content 1fr; gap: 0 10px; align-items: center;
}
.jitfront .bar { height: 9px; min-width: 1px; background: var(--kernel); border-radius: 2px; }

.jitfront .time {
  font: 12.5px/20px var(--mono); color: var(--ink); text-align: right; white-space: nowrap; user-select: none;
  align-self: start; padding: 0 2px; background: linear-gradient(to left, var(--heat) var(--share), transparent 0);
}
.jitfront .timed .line { grid-template-columns: 5ch 10ch 9ch minmax(0, 1fr); }
.jitfront .timed .line .time { margin-left: 1ch; }
.jitfront .kernels.timed { grid-template-columns: max-content 70px repeat(2, fit-content(25%)) minmax(0, 1fr); }
.jitfront .hottest { display: grid; grid-template-columns: 70px max-content minmax(0, 1fr); gap: 4px 10px; }
.jitfront .share { text-align: right; font-weight: 600; }
.jitfront .where { margin-right: 10px; }
.jitfront .excerpt { font: 12.5px var(--mono); }
@media (max-width: 600px) {
  .jitfront { padding: 4px 10px 24px; }
  .jitfront .timed .line { grid-template-columns: 4ch 10ch minmax(0, 1fr); }
  .jitfront .timed .status { display: none; }
  .jitfront .timed .content { padding-left: 1ch; }
  .jitfront .kernels.timed { grid-template-columns: max-content 70px max-content minmax(0, 1fr); }
  .jitfront .kernels.timed .summary { grid-column: 2 / -1; }
}

.jitfront svg { display: block; max-width: 100%; height: auto; font: 11px var(--mono); }
.jitfront svg a[href]:hover { text-decoration: none; }
.jitfront text { fill: var(--ink); }
.jitfront text.quiet { fill: var(--quiet); }
.jitfront tspan.how { fill: var(--native); }
.jitfront rect { fill: var(--panel); stroke: var(--rule); }
.jitfront .kernel rect { fill: var(--kernel-back); stroke: var(--kernel); }
.jitfront .python rect { fill: var(--python-back); stroke: var(--python); }
.jitfront .loop rect, .jitfront .call rect { stroke: var(--quiet); }
.jitfront .frame rect { fill: none; }
.jitfront .branch rect { stroke: var(--quiet); stroke-dasharray: 3 3; }
.jitfront .step rect:target { fill: var(--mark); stroke-width: 2; }
.jitfront .rail { fill: none; stroke-width: 1.2; }
.jitfront .step:hover .rail, .jitfront .step:has(:target) .rail { stroke-width: 3; }
.jitfront .c0 { stroke: var(--c0); }
.jitfront .c1 { stroke: var(--c1); }
.jitfront .c2 { stroke: var(--c2); }
.jitfront .c3 { stroke: var(--c3); }
.jitfront .c4 { stroke: var(--c4); }
"""
