// @ts-check
// Everything from the server is put in as text, never as markup. The script keeps to what Safari 15 knows.

/**
 * @typedef {{hits: number, misses: number}} Tally
 * @typedef {{name: string, type: string, state: string, position: string, lag_seconds: number, error?: string, retention?: {seconds: number, held_bytes?: number}}} Source
 * @typedef {{name: string, type: string, consuming: boolean, backlog: number, waiting_seconds: number, error?: string,
 *   coverage?: {sampled: number, covered: number}, unlisted?: boolean, purge?: {letters?: Record<string, {keys: number, running?: boolean}>}, nodes: {name: string, error?: string}[]}} Cache
 * @typedef {{name: string, deletes: Record<string, {first: Tally, again: Tally}>, audited_fresh: number, audited_stale: number, never_hit?: string[]}} Rule
 * @typedef {{id: string, type: string, kind?: string, cause: string, cache: string, rule?: string, node?: string, reason: string, count: number, first: string, position?: string, healing?: boolean, obstacle?: string, advice?: string, command: string}} Letter
 * @typedef {{kind: string, cache: string, rule: string, reason: string, at: string, seconds: number, keys: number}} Healed
 * @typedef {{kind: string, urgency: string, subject?: string, node?: string, title: string, what: string, command: string, since: string, until?: string}} Problem
 * @typedef {{id: string, role: string, config_digest: string, started: string, stopping?: boolean, sources: Source[], caches: Cache[]}} Replica
 * @typedef {{second: number, mean_seconds: number, max_seconds: number}} Sample
 * @typedef {{name: string, version: string, queue: string, role: string, now: string, config_digest: string, config_flag?: string, replica: string,
 *   problems: Problem[], cleared: Problem[], backlogs: Record<string, number>, replicas: Replica[], rules: Rule[], dead_letters: Letter[], healed: Healed[], latency: Sample[]}} Status
 * @typedef {string | Node | (string | Node)[]} Cell
 * @typedef {{key: string, cells: Cell[]}} Row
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

/** @type {(text: string, className?: string) => string | Node} */
const copyable = (text, className = "") => (text ? el("div", `copyable ${className}`.trim(), el("code", "", text), el("button", "", "Copy")) : "");

/** @type {(s: Status, text: string) => string | Node} */
const command = (s, text) => copyable(text + (s.config_flag ?? ""));

/** A key tells an element from its siblings, from one refresh to the next.
 * @type {(key: string, e: HTMLElement) => HTMLElement} */
function keyed(key, e) {
  e.dataset.key = key;
  return e;
}

// The clipboard's own interface needs HTTPS, which the worker does not serve.
document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLButtonElement)) return;
  getSelection()?.selectAllChildren(/** @type {Node} */ (target.previousSibling));
  if (document.execCommand("copy")) target.animate({ background: ["var(--good)", "var(--page)"] }, 600).onfinish = () => getSelection()?.removeAllRanges();
});

/** Only a position or a command keeps still for a selection, and only for one that lies within it. All else is always current.
 * @type {(text: Text) => boolean} */
function isBeingCopied(text) {
  const selection = getSelection();
  const box = text.parentElement?.closest(".copyable");
  return Boolean(box && selection && !selection.isCollapsed && box.contains(selection.getRangeAt(0).commonAncestorContainer));
}

/** @type {(node: Node) => string | undefined} */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/** Changes only what differs, so that buttons survive, and a selection stays with its row when others come and go.
 * @type {(shown: Node, wanted: Node[]) => void} */
function patch(shown, wanted) {
  const keys = new Set(wanted.map(keyOf));
  const kept = new Map();
  for (const old of [...shown.childNodes]) {
    if (keyOf(old) === undefined) continue;
    if (keys.has(keyOf(old)) && !kept.has(keyOf(old))) kept.set(keyOf(old), old);
    else old.remove();
  }
  let next = shown.firstChild;
  for (const node of wanted) {
    const key = keyOf(node);
    const old = key === undefined ? (next && keyOf(next) === undefined ? next : null) : kept.get(key);
    kept.delete(key);
    if (!old) shown.insertBefore(node, next);
    else {
      if (old === next) next = old.nextSibling;
      else shown.insertBefore(old, next);
      update(old, node);
    }
  }
  while (next) {
    const left = next;
    next = next.nextSibling;
    left.remove();
  }
}

/** @type {(old: ChildNode, node: Node) => void} */
function update(old, node) {
  if (old instanceof Text && node instanceof Text) {
    if (old.data !== node.data && !isBeingCopied(old)) old.data = node.data;
  } else if (old instanceof HTMLElement && node instanceof HTMLElement && old.tagName === node.tagName) {
    old.className = node.className;
    Object.assign(old.dataset, node.dataset);
    patch(old, [...node.childNodes]);
  } else old.replaceWith(node);
}

/** @type {(key: string, ...cells: Cell[]) => Row} */
const row = (key, ...cells) => ({ key, cells });

/** @type {(id: string, head: string[], rows: Row[]) => void} */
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
    ...rows.map(({ key, cells }) => keyed(key, el("tr", "", ...cells.map(cell)))),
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

/** Says how far the purges of some gaps have come.
 * @type {(s: Status, gaps: Letter[]) => string} */
function healing(s, gaps) {
  const purges = s.replicas.flatMap((r) => r.caches).flatMap((c) => c.purge?.letters ?? []);
  const own = gaps.flatMap((l) => purges.find((letters) => letters[l.id])?.[l.id] ?? []);
  if (!own.some((p) => p.running)) return "Nothing. It closes after a second purge, once slow readers have finished.";
  return `Nothing. A purge is running, and has deleted ${own.reduce((n, p) => n + p.keys, 0).toLocaleString("en")} keys so far.`;
}

/** @type {(l: Letter) => string} */
const verb = (l) => l.command.slice(0, l.command.lastIndexOf(" "));

/** @type {(s: Status, alike: Letter[]) => Cell} */
function whatToDo(s, alike) {
  const l = alike[0];
  if (l.advice) return l.healing ? `Nothing. ${l.advice}` : l.advice;
  if (l.healing) return healing(s, alike);
  return [verb(l).endsWith("drop") ? "Do as it says under Why. Or, to give up on these keys:" : "", command(s, [verb(l), ...alike.map((x) => x.id)].join(" "))];
}

/** Letters of one cause share a row.
 * @type {(s: Status) => Row[]} */
function letterRows(s) {
  /** @type {(l: Letter) => string} */
  const likeness = (l) => [l.type, l.kind, l.reason, verb(l), l.healing, l.obstacle, l.advice].join();
  return groups(s.dead_letters, likeness).map((alike) => {
    const l = alike[alike.length - 1];
    const kind = l.kind ? `${l.kind} gap` : l.type;
    return row(
      alike[0].id,
      [l.cause, el("div", "detail quiet", alike.length > 1 ? `${alike.length} × ${kind}` : kind)],
      [some(alike.map((x) => x.rule)), some(alike.map((x) => x.cache)), some(alike.map((x) => x.node))].filter(Boolean).join(" · "),
      [el("div", "detail", l.reason), l.position ? el("div", "detail quiet", "after", copyable(l.position, "short")) : "", detail(l.obstacle)],
      String(alike.reduce((n, x) => n + x.count, 0)),
      span(Math.max((Date.parse(s.now) - Math.min(...alike.map((x) => Date.parse(x.first)))) / 1000, 1)),
      whatToDo(s, alike),
    );
  });
}

/** Gaps that healed together share a row.
 * @type {(s: Status) => Row[]} */
function healedRows(s) {
  /** @type {(h: Healed) => string} */
  const likeness = (h) => [h.reason, h.at.slice(0, 19)].join();
  return groups(s.healed, likeness).map((alike) => row(
    likeness(alike[0]),
    `${between(alike[0].at, s.now)} ago`,
    `${some(alike.map((h) => h.rule))} · ${some(alike.map((h) => h.cache))}`,
    el("div", "detail", alike[0].reason),
    span(Math.max(...alike.map((h) => h.seconds))),
    alike.reduce((n, h) => n + h.keys, 0).toLocaleString("en"),
  ));
}

/** Each source is shown as the worker sees it that has most to do with it.
 * @type {(s: Status) => Source[]} */
function sources(s) {
  return groups(s.replicas.flatMap((r) => r.sources), (x) => x.name).map(
    (views) => views.find((v) => v.state === "streaming") ?? views.find((v) => v.state === "connecting") ?? views[0]);
}

/** @type {(s: Status) => Row[]} */
function sourceRows(s) {
  return sources(s).map((x) => row(
    x.name,
    [x.name, el("div", "detail quiet", x.type)],
    [el("span", x.state === "streaming" ? "good" : "bad", x.state), detail(x.error)],
    x.state === "standby" ? "–" : span(x.lag_seconds),
    !x.retention ? "–" : x.retention.held_bytes === undefined ? span(x.retention.seconds) : `${Math.round(x.retention.held_bytes / 2 ** 20)} MiB`,
    copyable(x.position, "short"),
  ));
}

/** Takes what each worker that applies a cache's deletes says of it.
 * @type {(views: Cache[]) => Cell} */
function nodesOf(views) {
  if (!views.length) return el("span", "bad", "No worker applies its deletes.");
  const refusal = views.find((c) => c.error)?.error;
  const nodes = groups(views.flatMap((c) => c.nodes), (n) => n.name).map((seen) => {
    const n = seen.find((v) => v.error) ?? seen[0];
    const state = n.error ? "away" : refusal ? "failing" : "up";
    return keyed(n.name, el("div", "", `${n.name} `, el("span", state === "up" ? "good" : "bad", state), detail(n.error ?? refusal)));
  });
  if (nodes.length) return nodes;
  if (refusal) return [el("span", "bad", "failing"), detail(refusal)];
  return views[0].unlisted ? el("span", "quiet", "Only its deletes show how it is.") : el("span", "warn", "None has answered yet.");
}

/** @type {(s: Status) => Row[]} */
function cacheRows(s) {
  const all = s.replicas.flatMap((r) => r.caches);
  return [...new Set([...Object.keys(s.backlogs), ...all.map((c) => c.name)])].map((name) => {
    const views = all.filter((c) => c.name === name);
    return row(
      name,
      [name, el("div", "detail quiet", [views[0]?.type, covered(views)].filter(Boolean).join(" · "))],
      nodesOf(views),
      String(s.backlogs[name] ?? Math.max(...views.map((c) => c.backlog))),
    );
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

/** @type {(name: string, figure: string, meaning: string) => HTMLElement} */
const headline = (name, figure, meaning) => keyed(name, el("section", "", el("h2", "", name), el("div", "figure", figure), el("div", "quiet", meaning)));

/** A source that is behind counts as much as the slowest delete.
 * @type {(s: Status) => HTMLElement} */
function delay(s) {
  const waits = [...sources(s).map((x) => x.lag_seconds), ...s.replicas.flatMap((r) => r.caches).map((c) => c.waiting_seconds)];
  const waited = Math.max(0, ...waits);
  const slowest = Math.max(0, ...s.latency.filter((p) => Date.parse(s.now) / 1000 - p.second < 60).map((p) => p.max_seconds));
  if (waited > Math.max(slowest, 1)) return headline("Delay", span(waited), "is how long the oldest change has waited so far.");
  if (slowest) return headline("Delay", span(slowest), "from commit to delete, at the slowest, in this worker's last minute.");
  return headline("Delay", "–", "This worker has had no delete in the last minute.");
}

/** @type {(s: Status) => HTMLElement} */
function coveredShare(s) {
  const sampled = groups(s.replicas.flatMap((r) => r.caches).filter((c) => c.coverage?.sampled), (c) => c.name).map((views) => views[0]);
  /** @type {(c: Cache) => number} */
  const share = (c) => Math.floor((100 * (c.coverage?.covered ?? 0)) / (c.coverage?.sampled ?? 1));
  const least = sampled.sort((a, b) => share(a) - share(b))[0];
  if (!least) return headline("Coverage", "–", "No keys have been sampled. The command check lists those that no rule covers.");
  return headline("Coverage", `${share(least)}%`, `of the keys in cache ${least.name} have a rule${sampled.length > 1 ? ", and in no cache fewer" : ""}.`);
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

/** Counts a rule's deletes. Those of a cache that cannot tell of hits are not among the judged.
 * @type {(s: Status, rule: Rule | undefined, pass: "first" | "again") => {hits: number, judged: number, all: number}} */
function total(s, rule, pass) {
  const sum = { hits: 0, judged: 0, all: 0 };
  for (const [cache, passes] of Object.entries(rule?.deletes ?? {})) {
    const { hits, misses } = passes[pass];
    sum.hits += hits;
    sum.all += hits + misses;
    if (!s.replicas[0].caches.some((c) => c.name === cache && c.unlisted)) sum.judged += hits + misses;
  }
  return sum;
}

/** It is red just as long as the verdict has a problem for the rule's audit.
 * @type {(s: Status, r: Rule) => Cell} */
function audit(s, r) {
  const share = percent(r.audited_stale, r.audited_stale + r.audited_fresh);
  if (s.problems.some((p) => p.kind === "audit" && p.subject === r.name)) return el("span", "bad", r.audited_stale ? share : "see above");
  return r.audited_stale ? ["none now", el("div", "detail quiet", `${r.audited_stale.toLocaleString("en")} found earlier`)] : share;
}

/** @type {(template: string) => HTMLElement} */
const neverHits = (template) => el("div", "detail warn", `${template} never hits: none of its keys was in the cache. Is it spelt as the application does?`);

/** @type {(s: Status, earlier: Status) => Row[]} */
function ruleRows(s, earlier) {
  const seconds = (Date.parse(s.now) - Date.parse(earlier.now)) / 1000;
  const before = new Map(earlier.rules.map((r) => [r.name, r]));
  return s.rules.map((r) => {
    const first = total(s, r, "first");
    const again = total(s, r, "again");
    const rate = Math.max(first.all - total(s, before.get(r.name), "first").all, 0) / seconds;
    return row(
      r.name,
      [r.name, ...(r.never_hit ?? []).map(neverHits)],
      seconds ? rate.toFixed(rate < 10 ? 1 : 0) : "–",
      first.all.toLocaleString("en"),
      percent(first.hits, first.judged),
      percent(again.hits, again.judged),
      audit(s, r),
    );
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

/** @type {(p: Problem) => string} */
const identity = (p) => [p.node ?? p.kind, p.subject, p.since].join();

/** @type {(s: Status, p: Problem) => HTMLElement} */
function problem(s, p) {
  const shown = el("div", "problem", el("b", "", `${p.title}.`), el("span", "quiet", ` Since ${clock(p.since)}.`), el("div", "", p.what), command(s, p.command));
  shown.dataset.kind = p.kind;
  return keyed(identity(p), shown);
}

/** @type {(className: string, text: string, problems?: HTMLElement[]) => void} */
function verdict(className, text, problems = []) {
  byId("verdict").className = className;
  patch(byId("verdict"), [el("div", "", text), ...problems]);
}

/** @type {(s: Status) => void} */
function judge(s) {
  const problems = s.problems.map((p) => problem(s, p));
  if (s.problems.some((p) => p.urgency === "act")) verdict("bad", "Keys may be stale.", problems);
  else if (s.problems.some((p) => p.urgency === "wait")) verdict("warn", "Keys may be stale, and the worker is seeing to them. Nobody needs to act.", problems);
  else verdict("good", `The keys that rules cover are fresh: sources are caught up, deletes are applied, and no gap is open.${coverage(s)}`, problems);
}

/** @type {(s: Status, earlier: Status) => void} */
function render(s, earlier) {
  patch(byId("about"), [new Text(`${s.name} · ${s.queue} queue · role ${s.role} · ${s.version} · configuration ${s.config_digest}`)]);
  judge(s);
  patch(byId("headlines"), [
    delay(s),
    coveredShare(s),
    keyed("why", el("section", "", el("h2", "", "Is one key stale?"), el("div", "quiet", "This says why, with the key in the place of KEY."), command(s, "invalidator why KEY"))),
  ]);
  patch(byId("role"), [new Text(role(s))]);

  table("letters", ["What", "Where", "Why", "Count", "Open for", "What to do"], letterRows(s));
  table("cleared", ["When", "Lasted", "What"], s.cleared.map((p) => row(identity(p), clock(p.since), between(p.since, p.until ?? s.now), [p.title, el("div", "detail", p.what)])));
  table("healed", ["When", "Where", "Cause", "Open for", "Keys deleted"], healedRows(s));
  table("sources", ["Source", "State", "Lag", "Log kept", "Saved position"], sourceRows(s));
  table("caches", ["Cache", "Nodes", "Queued"], cacheRows(s));
  table("replicas", ["Worker", "Role", "Configuration", "Up for"], s.queue !== "kafka" ? [] : s.replicas.map((r) => row(
    r.id,
    r.id === s.replica ? `${r.id} (this one)` : r.id,
    r.stopping ? `${r.role}, stopping` : r.role,
    el("span", r.config_digest === s.config_digest ? "" : "warn", r.config_digest),
    between(r.started, s.now),
  )));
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
