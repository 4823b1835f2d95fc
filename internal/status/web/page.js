// @ts-check
// Everything from the server is put in as text, never as markup.

/**
 * @typedef {{hits: number, misses: number}} Tally
 * @typedef {{name: string, type: string, state: string, position: string, lag_seconds: number, error?: string,
 *   problems?: string[], rules_behind?: string[]}} Source
 * @typedef {{name: string, type: string, consuming: boolean, backlog: number, waiting_seconds: number, nodes: {name: string, error?: string}[]}} Cache
 * @typedef {{name: string, deletes: Record<string, {first: Tally, again: Tally}>, audited_fresh: number, audited_stale: number}} Rule
 * @typedef {{type: string, kind?: string, cache: string, rule?: string, node?: string, reason: string, count: number, first: string, obstacle?: string, command: string}} Letter
 * @typedef {{second: number, mean_seconds: number, max_seconds: number}} Sample
 * @typedef {{name: string, version: string, queue: string, role: string, now: string, queue_error?: string, config_digest: string, config_error?: string,
 *   sources: Source[], caches: Cache[], rules: Rule[], dead_letters: Letter[], latency: Sample[]}} Status
 * @typedef {string | Node | (string | Node)[]} Cell
 */

const lagLimit = 10; // seconds
const chartSpan = 120; // seconds

/** @type {(id: string) => HTMLElement} */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {(tag: string, className: string, ...children: (string | Node)[]) => HTMLElement} */
function el(tag, className, ...children) {
  const e = document.createElement(tag);
  e.className = className;
  e.append(...children);
  return e;
}

/** @type {(seconds: number) => string} */
function span(seconds) {
  if (seconds < 1) return `${Number((seconds * 1000).toPrecision(2))} ms`;
  if (seconds < 120) return `${Number(seconds.toFixed(seconds < 10 ? 1 : 0))} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** @type {(part: number, whole: number) => string} */
const percent = (part, whole) => (whole ? `${Number(((100 * part) / whole).toPrecision(3))}%` : "–");

/** @type {(text: string | undefined) => string | Node} */
const detail = (text) => (text ? el("div", "detail bad", text) : "");

/** Cells that have not changed are left alone, so that a selection survives.
 * @type {(id: string, head: string[], rows: Cell[][]) => void} */
function table(id, head, rows) {
  const shown = /** @type {HTMLTableElement} */ (byId(id).querySelector("table"));
  const wanted = [
    el("tr", "", ...head.map((h) => el("th", "", h))),
    ...rows.map((row) => el("tr", "", ...row.map((cell) => el("td", "", ...[cell].flat())))),
  ];
  byId(id).hidden = rows.length === 0;
  if (shown.rows.length !== wanted.length) return shown.replaceChildren(...wanted);
  wanted.forEach((row, i) =>
    [...row.children].forEach((cell, j) => {
      if (!shown.rows[i].cells[j].isEqualNode(cell)) shown.rows[i].cells[j].replaceWith(cell);
    }));
}

/** @type {(s: Status) => string[]} */
function troubles(s) {
  const found = s.queue_error ? [`The queue fails: ${s.queue_error}`] : [];
  if (s.config_error) found.push(`The changed configuration was not taken: ${s.config_error}`);
  for (const x of s.sources) {
    if (x.state === "starting" || x.state === "connecting") found.push(`Source ${x.name} is not being read.`);
    else if (x.lag_seconds > lagLimit) found.push(`Source ${x.name} is ${span(x.lag_seconds)} behind.`);
    else if (x.error) found.push(`Source ${x.name}: ${x.error}`);
    for (const problem of x.problems ?? []) found.push(`Source ${x.name}: ${problem}`);
    if (x.rules_behind) found.push(`Rules that have yet to catch up: ${x.rules_behind.join(", ")}.`);
  }
  for (const c of s.caches) {
    const down = c.nodes.filter((n) => n.error).length;
    if (c.waiting_seconds) found.push(`Deletes have waited ${span(c.waiting_seconds)} for cache ${c.name}.`);
    else if (down) found.push(`Cache ${c.name} has ${down} of ${c.nodes.length} nodes away.`);
    else if (!c.consuming) found.push(`Cache ${c.name} is not being served yet.`);
  }
  const last = s.latency.at(-1);
  if (last && last.mean_seconds > lagLimit && Date.parse(s.now) / 1000 - last.second < 5) found.push(`Deletes come ${span(last.mean_seconds)} late.`);
  if (s.dead_letters.length) found.push(`Open dead letters: ${s.dead_letters.length}.`);
  return found;
}

/** @type {(rule: Rule | undefined, pass: "first" | "again") => {hits: number, all: number}} */
function total(rule, pass) {
  const tallies = Object.values(rule?.deletes ?? {}).map((p) => p[pass]);
  return { hits: tallies.reduce((n, t) => n + t.hits, 0), all: tallies.reduce((n, t) => n + t.hits + t.misses, 0) };
}

/** @type {(s: Status, earlier: Status) => Cell[][]} */
function ruleRows(s, earlier) {
  const seconds = (Date.parse(s.now) - Date.parse(earlier.now)) / 1000;
  return s.rules.map((r, i) => {
    const first = total(r, "first"), again = total(r, "again");
    const rate = Math.max(first.all - total(earlier.rules[i], "first").all, 0) / seconds;
    return [
      r.name,
      seconds ? rate.toFixed(rate < 10 ? 1 : 0) : "–",
      first.all.toLocaleString("en"),
      el("span", first.all >= 100 && !first.hits ? "warn" : "", percent(first.hits, first.all)),
      percent(again.hits, again.all),
      el("span", r.audited_stale ? "bad" : "", percent(r.audited_stale, r.audited_stale + r.audited_fresh)),
    ];
  });
}

/** @type {(s: Status) => void} */
function chart(s) {
  /** @type {(tag: string, attributes: Record<string, string | number>, text?: string) => SVGElement} */
  const shape = (tag, attributes, text = "") => {
    const e = document.createElementNS("http://www.w3.org/2000/svg", tag);
    for (const [name, value] of Object.entries(attributes)) e.setAttribute(name, String(value));
    e.textContent = text;
    return e;
  };
  const now = Date.parse(s.now) / 1000, left = 56, right = 514, top = 10, bottom = 148;
  const samples = s.latency.filter((p) => now - p.second < chartSpan);
  const highest = Math.max(0.002, ...samples.map((p) => p.max_seconds));
  const unit = 10 ** Math.floor(Math.log10(highest));
  const scale = unit * ([1, 2, 4, 6, 8].find((m) => m * unit >= highest) ?? 10);
  /** @type {(seconds: number) => number} */
  const y = (seconds) => bottom - ((bottom - top) * seconds) / scale;
  /** @type {(value: (p: Sample) => number) => string} */
  const path = (value) =>
    samples.map((p, i) => `${samples[i - 1]?.second === p.second - 1 ? "L" : "M"}${right - ((right - left) * (now - p.second)) / chartSpan} ${y(value(p))}h0`).join("");
  byId("chart").replaceChildren(
    ...[0, scale / 2, scale].flatMap((v) => [
      shape("line", { x1: left, x2: right, y1: y(v), y2: y(v) }),
      shape("text", { x: left - 6, y: y(v) + 4, "text-anchor": "end" }, span(v)),
    ]),
    shape("text", { x: left, y: 165 }, "2 min ago"),
    shape("text", { x: right, y: 165, "text-anchor": "end" }, "now"),
    shape("path", { class: "max", d: path((p) => p.max_seconds) }),
    shape("path", { class: "mean", d: path((p) => p.mean_seconds) }));
}

/** @type {(className: string, text: string) => void} */
function verdict(className, text) {
  Object.assign(byId("verdict"), { className, textContent: text });
}

/** @type {(s: Status, earlier: Status) => void} */
function render(s, earlier) {
  byId("about").textContent = `${s.name} · ${s.queue} queue · role ${s.role} · ${s.version} · configuration ${s.config_digest}`;
  const found = troubles(s);
  if (found.length) verdict("bad", ["Keys may be stale.", ...found].join("\n"));
  else if (s.role !== "all" || s.sources.some((x) => x.state === "standby")) verdict("good", "All is well on this replica. Others do part of the work.");
  else verdict("good", "The caches are fresh: sources are caught up, and nothing is parked.");

  table("letters", ["What", "Where", "Why", "Count", "Open for", "Resolve with"], s.dead_letters.map((l) => [
    l.kind ? `${l.kind} gap` : l.type,
    [l.rule, l.cache, l.node].filter(Boolean).join(" · "),
    [el("div", "detail", l.reason), detail(l.obstacle)],
    String(l.count),
    span(Math.max((Date.parse(s.now) - Date.parse(l.first)) / 1000, 1)),
    el("code", "", l.command),
  ]));
  table("sources", ["Source", "State", "Lag", "Saved position"], s.sources.map((x) => [
    [x.name, el("div", "detail quiet", x.type)],
    [el("span", { streaming: "good", standby: "quiet" }[x.state] ?? "bad", x.state), detail(x.error)],
    x.state === "standby" ? "–" : el("span", x.lag_seconds > lagLimit ? "bad" : "", span(x.lag_seconds)),
    el("code", "position", x.position),
  ]));
  table("caches", ["Cache", "Nodes", "Queued"], s.caches.map((c) => [
    [c.name, el("div", "detail quiet", c.type)],
    c.nodes.map((n) => el("div", "", `${n.name} `, el("span", n.error ? "bad" : "good", n.error ? "away" : "up"), detail(n.error))),
    String(c.backlog),
  ]));
  table("rules", ["Rule", "Deletes/s", "Total", "Hit first", "Hit again", "Audit stale"], ruleRows(s, earlier));
  chart(s);
}

/** @type {Status[]} */
const history = [];
for (;;) {
  try {
    const reply = await fetch("status", { signal: AbortSignal.timeout(5000) });
    history.push(await reply.json());
    if (history.length > 10) history.shift();
    render(history[history.length - 1], history[0]);
    document.body.className = "";
  } catch {
    verdict("bad", "The worker does not answer. What is shown is outdated.");
    document.body.className = "outdated";
  }
  await new Promise((resume) => setTimeout(resume, 1000));
}
