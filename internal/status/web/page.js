// @ts-check
// Everything from the server is put in as text, never as markup. The script keeps to what Safari 15 knows.

/**
 * @typedef {{hits: number, misses: number}} Tally
 * @typedef {{name: string, type: string, state: string, position: string, lag_seconds: number, error?: string, retention?: {seconds: number, held_bytes?: number}}} Source
 * @typedef {{name: string, type: string, consuming: boolean, backlog: number, waiting_seconds: number, error?: string,
 *   coverage?: {sampled: number, covered: number}, purge?: {started: string, gaps: number, keys: number}, nodes: {name: string, error?: string}[]}} Cache
 * @typedef {{name: string, deletes: Record<string, {first: Tally, again: Tally}>, audited_fresh: number, audited_stale: number}} Rule
 * @typedef {{type: string, kind?: string, cause: string, cache: string, rule?: string, node?: string, reason: string, count: number, first: string, position?: string, healing?: boolean, obstacle?: string, command: string}} Letter
 * @typedef {{kind: string, cache: string, rule: string, reason: string, at: string, seconds: number, keys: number}} Healed
 * @typedef {{kind: string, title: string, what: string, command: string, since: string, until?: string}} Problem
 * @typedef {{id: string, role: string, config_digest: string, started: string, stopping?: boolean, sources: Source[], caches: Cache[]}} Replica
 * @typedef {{second: number, mean_seconds: number, max_seconds: number}} Sample
 * @typedef {{name: string, version: string, queue: string, role: string, now: string, config_digest: string, replica: string,
 *   problems: Problem[], cleared: Problem[], backlogs: Record<string, number>, replicas: Replica[], rules: Rule[], dead_letters: Letter[], healed: Healed[], latency: Sample[]}} Status
 * @typedef {string | Node | (string | Node)[]} Cell
 */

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

/** @type {(from: string, to: string) => string} */
const between = (from, to) => span(Math.max((Date.parse(to) - Date.parse(from)) / 1000, 1));

/** @type {(time: string) => string} */
const clock = (time) => new Date(time).toLocaleString([], { weekday: "short", hour: "2-digit", minute: "2-digit", second: "2-digit" });

/** @type {(part: number, whole: number) => string} */
const percent = (part, whole) => (whole ? `${Number(((100 * part) / whole).toPrecision(3))}%` : "–");

/** @type {(text: string | undefined) => string | Node} */
const detail = (text) => (text ? el("div", "detail bad", text) : "");

/** @type {(text: string) => string | Node} */
const copyable = (text) => (text ? el("div", "copyable", el("code", "", text), el("button", "", "Copy")) : "");

// The clipboard's own interface needs HTTPS, which the worker does not serve.
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  getSelection()?.selectAllChildren(/** @type {Node} */ (target.previousSibling));
  if (document.execCommand("copy")) target.animate({ background: ["var(--good)", "var(--page)"] }, 600).onfinish = () => getSelection()?.removeAllRanges();
});

/** @type {(node: Node) => boolean} */
function isSelected(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.getRangeAt(0).intersectsNode(node);
}

/** Changes only what differs, so that buttons survive. Text that is selected keeps still until it no longer is.
 * @type {(shown: Node, wanted: Node[]) => void} */
function patch(shown, wanted) {
  wanted.forEach((node, i) => {
    const old = shown.childNodes[i];
    if (!old) shown.appendChild(node);
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else if (!(old instanceof Text && isSelected(old))) old.replaceWith(node);
  });
  while (shown.childNodes.length > wanted.length) shown.lastChild?.remove();
}

/** @type {(id: string, head: string[], rows: Cell[][]) => void} */
function table(id, head, rows) {
  /** @type {(content: Cell, column: number) => Node} */
  const cell = (content, column) => {
    const td = el("td", "", el("div", "", ...[content].flat()));
    td.dataset.head = head[column];
    return td;
  };
  byId(id).hidden = rows.length === 0;
  patch(/** @type {Node} */ (byId(id).querySelector("table")), [
    el("tr", "", ...head.map((h) => el("th", "", h))),
    ...rows.map((row) => el("tr", "", ...row.map(cell))),
  ]);
}

/** @type {<T>(items: T[], key: (item: T) => string) => T[][]} */
function groups(items, key) {
  const all = new Map();
  for (const item of items) (all.get(key(item)) ?? all.set(key(item), []).get(key(item))).push(item);
  return [...all.values()];
}

/** @type {(names: (string | undefined)[]) => string} */
function some(names) {
  const all = [...new Set(names.filter(Boolean))];
  return all.length > 3 ? `${all.slice(0, 3).join(", ")} and ${all.length - 3} more` : all.join(", ");
}

/** @type {(s: Status, cache: string) => string} */
function healing(s, cache) {
  const purge = s.replicas.flatMap((r) => r.caches).find((c) => c.name === cache && c.purge)?.purge;
  if (!purge) return "Nothing. It closes after a second purge, once slow readers have finished.";
  return `Nothing. A purge has run for ${between(purge.started, s.now)}, and has deleted ${purge.keys.toLocaleString("en")} keys so far.`;
}

/** Letters of one cause share a row.
 * @type {(s: Status) => Cell[][]} */
function letterRows(s) {
  /** @type {(l: Letter) => string} */
  const verb = (l) => l.command.slice(0, l.command.lastIndexOf(" "));
  return groups(s.dead_letters, (l) => [l.type, l.kind, l.reason, verb(l), l.healing, l.obstacle].join()).map((alike) => {
    const l = alike[alike.length - 1], kind = l.kind ? `${l.kind} gap` : l.type;
    return [
      [l.cause, el("div", "detail quiet", alike.length > 1 ? `${alike.length} × ${kind}` : kind)],
      [some(alike.map((x) => x.rule)), some(alike.map((x) => x.cache)), some(alike.map((x) => x.node))].filter(Boolean).join(" · "),
      [el("div", "detail", l.reason), l.position ? el("div", "detail quiet", "after", copyable(l.position)) : "", detail(l.obstacle)],
      String(alike.reduce((n, x) => n + x.count, 0)),
      span(Math.max((Date.parse(s.now) - Math.min(...alike.map((x) => Date.parse(x.first)))) / 1000, 1)),
      l.healing ? healing(s, l.cache) : [
        verb(l).endsWith("drop") ? "Do as it says under Why. Or, to give up on these keys:" : "",
        copyable(verb(l) + alike.map((x) => x.command.slice(verb(x).length)).join("")),
      ],
    ];
  });
}

/** Gaps that healed together share a row.
 * @type {(s: Status) => Cell[][]} */
function healedRows(s) {
  return groups(s.healed, (h) => [h.reason, h.at.slice(0, 19)].join()).map((alike) => [
    `${between(alike[0].at, s.now)} ago`,
    `${some(alike.map((h) => h.rule))} · ${some(alike.map((h) => h.cache))}`,
    el("div", "detail", alike[0].reason),
    span(Math.max(...alike.map((h) => h.seconds))),
    alike.reduce((n, h) => n + h.keys, 0).toLocaleString("en"),
  ]);
}

/** Each source is shown as the worker sees it that has most to do with it.
 * @type {(s: Status) => Cell[][]} */
function sourceRows(s) {
  return groups(s.replicas.flatMap((r) => r.sources), (x) => x.name).map((views) => {
    const x = views.find((v) => v.state === "streaming") ?? views.find((v) => v.state === "connecting") ?? views[0];
    return [
      [x.name, el("div", "detail quiet", x.type)],
      [el("span", x.state === "streaming" ? "good" : "bad", x.state), detail(x.error)],
      x.state === "standby" ? "–" : span(x.lag_seconds),
      !x.retention ? "–" : x.retention.held_bytes === undefined ? span(x.retention.seconds) : `${Math.round(x.retention.held_bytes / 2 ** 20)} MiB`,
      copyable(x.position),
    ];
  });
}

/** @type {(s: Status) => Cell[][]} */
function cacheRows(s) {
  const all = s.replicas.flatMap((r) => r.caches);
  return [...new Set([...Object.keys(s.backlogs), ...all.map((c) => c.name)])].map((name) => {
    const views = all.filter((c) => c.name === name), refusal = views.find((c) => c.error)?.error;
    const nodes = groups(views.flatMap((c) => c.nodes), (n) => n.name).map((seen) => {
      const n = seen.find((v) => v.error) ?? seen[0], state = n.error ? "away" : refusal ? "failing" : "up";
      return el("div", "", `${n.name} `, el("span", state === "up" ? "good" : "bad", state), detail(n.error ?? refusal));
    });
    return [
      [name, el("div", "detail quiet", [views[0]?.type, covered(views)].filter(Boolean).join(" · "))],
      views.length ? nodes : el("span", "bad", "No worker applies its deletes."),
      String(s.backlogs[name] ?? Math.max(...views.map((c) => c.backlog))),
    ];
  });
}

/** Says what share of one cache's keys the rules cover, if a worker has sampled any.
 * @type {(views: Cache[]) => string} */
function covered(views) {
  const sample = views.find((c) => c.coverage?.sampled)?.coverage;
  return sample ? `rules cover ${Math.floor(100 * sample.covered / sample.sampled)}% of its keys` : "";
}

/** Names the caches that hold keys which no rule covers.
 * @type {(s: Status) => string} */
function coverage(s) {
  const partly = s.replicas.flatMap((r) => r.caches).filter((c) => c.coverage && c.coverage.covered < c.coverage.sampled);
  const sentences = groups(partly, (c) => c.name).map((views) => ` In cache ${views[0].name}, ${covered(views)}.`);
  return sentences.length ? `${sentences.join("")} The others may be stale; invalidator check lists them.` : "";
}

/** Says what this worker does, and who leads where it stands by.
 * @type {(s: Status) => string} */
function role(s) {
  const own = s.replicas[0];
  const sentences = own.sources.map((x) => {
    if (x.state !== "standby") return x.state === "streaming" ? `It leads source ${x.name}.` : `It is connecting to source ${x.name}.`;
    const leader = s.replicas.find((r) => r.sources.some((y) => y.name === x.name && ["streaming", "connecting"].includes(y.state)));
    return `It is a standby for source ${x.name}, which ${leader?.id ?? "nobody"} leads.`;
  });
  if (own.caches.length) sentences.push(`It deletes from ${some(own.caches.map((c) => c.name))}.`);
  return [`This is worker ${own.id}.`, ...sentences].join(" ");
}

/** @type {(rule: Rule | undefined, pass: "first" | "again") => {hits: number, all: number}} */
function total(rule, pass) {
  const tallies = Object.values(rule?.deletes ?? {}).map((p) => p[pass]);
  return { hits: tallies.reduce((n, t) => n + t.hits, 0), all: tallies.reduce((n, t) => n + t.hits + t.misses, 0) };
}

/** @type {(s: Status, earlier: Status) => Cell[][]} */
function ruleRows(s, earlier) {
  const seconds = (Date.parse(s.now) - Date.parse(earlier.now)) / 1000;
  return s.rules.map((r) => {
    const first = total(r, "first"), again = total(r, "again");
    const rate = Math.max(first.all - total(earlier.rules.find((old) => old.name === r.name), "first").all, 0) / seconds;
    return [
      [r.name, first.all >= 100 && !first.hits && !again.hits ? el("div", "detail warn", "It never hits: none of its keys was in the cache. Are they spelt as the application does?") : ""],
      seconds ? rate.toFixed(rate < 10 ? 1 : 0) : "–",
      first.all.toLocaleString("en"),
      percent(first.hits, first.all),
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

/** @type {(className: string, headline: string, problems?: Problem[]) => void} */
function verdict(className, headline, problems = []) {
  byId("verdict").className = className;
  patch(byId("verdict"), [el("div", "", headline), ...problems.map((p) => {
    const shown = el("div", "problem", el("b", "", `${p.title}.`), el("span", "quiet", ` Since ${clock(p.since)}.`), el("div", "", p.what), copyable(p.command));
    shown.dataset.kind = p.kind;
    return shown;
  })]);
}

/** @type {(s: Status, earlier: Status) => void} */
function render(s, earlier) {
  byId("about").textContent = `${s.name} · ${s.queue} queue · role ${s.role} · ${s.version} · configuration ${s.config_digest}`;
  patch(byId("role"), [new Text(role(s))]);
  if (!s.problems.length) verdict("good", `The keys that rules cover are fresh: sources are caught up, deletes are applied, and no gap is open.${coverage(s)}`);
  else if (s.problems.every((p) => p.kind === "healing")) verdict("warn", "Keys may be stale, and are being purged. Nobody needs to act.", s.problems);
  else verdict("bad", "Keys may be stale.", s.problems);

  table("letters", ["What", "Where", "Why", "Count", "Open for", "What to do"], letterRows(s));
  table("cleared", ["When", "Lasted", "What"], s.cleared.map((p) => [clock(p.since), between(p.since, p.until ?? s.now), [p.title, el("div", "detail", p.what)]]));
  table("healed", ["When", "Where", "Cause", "Open for", "Keys deleted"], healedRows(s));
  table("sources", ["Source", "State", "Lag", "Log kept", "Saved position"], sourceRows(s));
  table("caches", ["Cache", "Nodes", "Queued"], cacheRows(s));
  table("replicas", ["Worker", "Role", "Configuration", "Up for"], s.queue !== "kafka" ? [] : s.replicas.map((r) => [
    r.id === s.replica ? `${r.id} (this one)` : r.id,
    r.stopping ? `${r.role}, stopping` : r.role,
    el("span", r.config_digest === s.config_digest ? "" : "warn", r.config_digest),
    between(r.started, s.now),
  ]));
  table("rules", ["Rule", "Deletes/s", "Total", "Hit first", "Hit again", "Audit stale"], ruleRows(s, earlier));
  chart(s);
}

/** @type {Status[]} */
let history = [];
async function refresh() {
  const patience = new AbortController();
  setTimeout(() => patience.abort(), 5000);
  try {
    const reply = await fetch("status", { signal: patience.signal });
    /** @type {Status} */
    const s = await reply.json();
    history = [...history.filter((old) => old.replica === s.replica).slice(-9), s]; // another process counts from 0
    render(s, history[0]);
    document.body.className = "";
  } catch {
    verdict("bad", "The worker does not answer. What is shown is outdated.");
    document.body.className = "outdated";
  }
  setTimeout(refresh, 1000);
}
refresh();
