// The place is in the URL's hash. Each poll builds that place's page anew, and `patch` applies the differences.

const POLL_MS = 1000;
const UNITS = [["d", 86400e3], ["h", 3600e3], ["min", 60e3], ["s", 1e3]];
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

// Elements

/** `h("a.brand", {href}, ...children)`. All that is shown passes through here, and only ever as text. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false) continue;
    if (child instanceof Node) element.append(child);
    else if (typeof child === "object") for (const name in child) set(element, name, child[name]);
    else element.append(document.createTextNode(visible(String(child))));
  }
  return element;
}

const visible = text => text.replace(UNSEEN, each => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);

function set(element, name, value) {
  if (name === "style") element.style.cssText = value; // The page's policy refuses the attribute.
  else if (value != null && value !== false) element.setAttribute(name, value);
}

/** Leaves what has not changed alone, so that a selection, the focus and an opened step outlive a poll. */
function patch(parent, wanted) {
  const present = [...parent.childNodes];
  wanted.forEach((node, position) => {
    const old = present[position];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName || old.dataset?.key !== node.dataset?.key) old.replaceWith(node);
    else if (old.nodeType === Node.TEXT_NODE) { if (old.data !== node.data) old.data = node.data; }
    else if (!old.isEqualNode(node)) {
      for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
        if (name === "open" || old.getAttribute(name) === node.getAttribute(name)) continue;
        if (node.hasAttribute(name)) set(old, name, node.getAttribute(name));
        else old.removeAttribute(name);
      }
      patch(old, [...node.childNodes]);
    }
  });
  for (const old of present.slice(wanted.length)) old.remove();
}

const draw = (selector, ...children) => patch(document.querySelector(selector), [...h("div", children).childNodes]);

// Words

const number = count => count.toLocaleString("en");
const some = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const size = bytes => bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
const nameOf = object => object.name === "" ? '""' : object.name ?? object.id.slice(0, 12);
const utc = time => `${time.slice(0, 10)} ${time.slice(11, 19)} UTC`;
/** In milliseconds, with the fraction that `Date` drops. */
const instant = time => Date.parse(`${time.slice(0, 19)}Z`) + 1e3 * Number(/\.\d+/.exec(time)?.[0] ?? 0);

function duration(ms) {
  if (ms < 999.5) return ms < 1 ? "<1 ms" : `${Math.round(ms)} ms`;
  if (ms < 10e3) return `${Number((ms / 1e3).toFixed(1))} s`;
  const at = UNITS.findIndex(([, length]) => ms + 500 >= length);
  const [[unit, length], [lesser, part] = UNITS[at]] = UNITS.slice(at);
  const rounded = Math.round(ms / part) * part;
  const rest = (rounded % length) / part;
  return `${Math.floor(rounded / length)} ${unit}${rest ? ` ${rest} ${lesser}` : ""}`;
}

function when(time) {
  if (!time) return null;
  const ahead = Math.round((instant(time) - Date.now()) / 1e3) * 1e3;
  return h("time", { title: utc(time) }, !ahead ? "now" : ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`);
}

// Parts of pages

const search = values => new URLSearchParams(Object.entries(values).filter(([, value]) => value));
const href = (view, values = {}) => `#${view}?${search(values)}`.replace(/\?$/, "");
const link = (view, values, ...text) => h("a", { href: href(view, values) }, text);
const objectLink = object => link("object", { namespace: object.namespace, id: object.id }, nameOf(object));
const runLink = (object, run) =>
  link("run", { namespace: object.namespace, id: object.id, run: run.run_id }, run.idempotency_key ?? run.run_id);
/** A parent or a child leads to its run, and a callee to its object. */
const linkTo = (other, text = `${other.namespace} ${nameOf(other)}${other.run_id ? ` ${other.run_id}` : ""}`) =>
  link(other.run_id ? "run" : "object", { namespace: other.namespace, id: other.id, run: other.run_id }, text);
const badge = state => h("span", { class: `badge ${state}` }, state);
const note = (...text) => h("p.note", text);
const warning = text => h("p.alert", { role: "alert" }, text);
const said = error => error && `${error.name}: ${error.message}`;
const code = text => h("code", text);
const button = (text, to) => to ? h("a.button", { href: to }, text) : h("span.button.off", text);

const heading = (title, subtitle, ...crumbs) =>
  h("header", h("p.crumbs", crumbs.map(crumb => [crumb, h("span", "/")])), h("h1", title), subtitle && h("p.lead", subtitle));

const facts = values =>
  h("dl.facts", Object.entries(values).map(([name, value]) => value != null && h("div", h("dt", name), h("dd", value))));

const failure = error => h("div.failure", h("p", said(error)), error.traceback && h("pre", error.traceback.trimEnd()));

/** `columns` maps each title to a function of a row. A column that is empty in every row is left out. */
function table(rows, columns, empty) {
  if (!rows.length) return empty && h("p.card.empty", empty);
  const filled = Object.entries(columns)
    .map(([title, cell]) => [title, rows.map(cell)])
    .filter(([, cells]) => cells.some(cell => cell != null && cell !== false));
  return h("div.card", h("table",
    h("thead", h("tr", filled.map(([title]) => h("th", title)))),
    h("tbody", rows.map((_, row) => h("tr", filled.map(([, cells]) => h("td", cells[row])))))));
}

const WHO = { Object: objectLink, Namespace: each => each.namespace };
const HELD = "some of its work has lost its code, or is a message whose receiver cannot start";
const STORED = {
  "Next wake": each => when(each.next_wake),
  Size: each => size(each.size),
  State: each => each.deleted && "deleted, and still delivering",
  Problem: each => each.problem ?? (each.held && HELD),
};
const RUN = {
  Task: run => run.definition,
  Round: run => run.round && number(run.round),
  Queue: run => run.queue,
  Parent: run => run.parent && linkTo(run.parent),
  Why: run => run.why,
  Wakes: run => when(run.wake_at),
  Created: run => when(run.created_at),
};

// The timeline

/** Each gap between two moments is as wide as the logarithm of its length, so that weeks and milliseconds both show. */
function scale(times) {
  const moments = [...new Set(times)].sort((a, b) => a - b);
  const places = new Map([[moments[0], 0]]);
  const gaps = moments.slice(1).map((to, index) => ({ from: moments[index], to }));
  let width = 0;
  for (const { from, to } of gaps) places.set(to, width += Math.log(1 + to - from));
  const at = time => 100 * places.get(time) / (width || 1);
  return { gaps, share: (from, to) => at(to) - at(from), style: (from, to) => `left:${at(from)}%;width:${at(to) - at(from)}%` };
}

function attempts(step) {
  const last = Math.max(0, step.attempts - step.failures - step.cut_off);
  // The journal counts attempts, and keeps neither their order nor their times.
  const marks = [["cut", "!", step.cut_off], ["failed", "✕", step.failures], [step.state, step.state === "completed" ? "✓" : "…", last]];
  return step.failures + step.cut_off > 0 && marks.map(([kind, sign, count]) =>
    count > 3 ? h("i", { class: kind }, `${sign} ${number(count)}`) : Array.from({ length: count }, () => h("i", { class: kind }, sign)));
}

function timeline(run) {
  const now = Date.now();
  const spans = run.steps.map(step => {
    const began = instant(step.started_at);
    const ended = step.state === "registered" ? step.started_at : step.finished_at ?? run.settled_at;
    const to = Math.max(began, ended ? instant(ended) : now);
    const from = step.kind === "compensation" ? to : began; // The journal has when it was registered, not when it began.
    return { step, from, to, until: Math.max(to, step.wake_at ? instant(step.wake_at) : to) };
  });
  const axis = scale(spans.flatMap(({ from, to, until }) => [from, to, until]));
  const long = axis.gaps.filter(({ from, to }) => axis.share(from, to) >= 6);
  const failing = run.steps.filter(step => step.error && ["failed", "waiting"].includes(step.state));
  const culprit = failing.find(step => step.kind === "compensation") ?? failing.at(-1);

  const row = ({ step, from, to, until }) => {
    const waits = ["sleep", "event", "call", "run"].includes(step.kind), undoes = step.kind === "compensation";
    const { target } = step;
    const look = ["failed", "abandoned"].includes(step.state) ? step.state
      : step.failures ? "retried" : step.cut_off ? "cut" : waits ? "asleep" : step.state;
    const story = [step.failures && some(step.failures, "failure"), step.cut_off && some(step.cut_off, "interruption")];
    return h("details.step", { "data-key": step.name, open: step === culprit && run.state !== "completed" && "" },
      h("summary",
        h("span.name", { title: step.name }, h("span", { class: `dot ${step.state}`, title: step.state }), h("bdi", step.name), step.kind !== "do" && h("small", step.kind)),
        h("span.tries", { title: story.filter(Boolean).join(", ") }, attempts(step) || (target && linkTo(target, nameOf(target)))),
        h("span.track",
          long.map(gap => h("span.band", { style: axis.style(gap.from, gap.to) })),
          h("span", { class: `bar ${look}`, style: axis.style(from, to) }),
          until > to && h("span", { class: `bar ahead ${look}`, style: axis.style(to, until) })),
        h("span.took", undoes ? step.state : duration(to - from))),
      h("div.more",
        facts({
          State: step.state,
          [target?.run_id ? "Child" : "Callee"]: target && linkTo(target),
          Method: target?.method,
          Attempts: step.attempts || null,
          Failures: step.failures || null,
          Interruptions: step.cut_off || null,
          [undoes ? "Registered" : "Started"]: utc(step.started_at),
          Finished: step.finished_at && utc(step.finished_at),
          [step.error ? "Next attempt" : ["event", "call"].includes(step.kind) ? "Times out" : "Wakes"]: when(step.wake_at),
        }),
        step.error && failure(step.error)));
  };

  const legend = { completed: "ran", asleep: "slept or waited", retried: "retried", cut: "interrupted", failed: "failed", "ahead asleep": "still to wait" };
  return h("div.card.timeline",
    h("div.axis", h("span", "Step"), h("span", run.steps.some(step => step.target) ? "Attempts, target" : "Attempts"),
      h("span.track", long.map(({ from, to }) => h("span.gap", { style: axis.style(from, to) }, duration(to - from).split(" ", axis.share(from, to) < 14 ? 2 : 4).join(" ")))),
      h("span.took", "Took")),
    spans.map(row),
    h("p.legend", Object.entries(legend).map(([look, text]) => h("span", h("span", { class: `bar ${look}` }), text)), h("em", "Long stretches are compressed")));
}

// Pages. Each takes the answer to the question of its name, the place, and the overview.

const earlier = new Map(); // The cursor of each page of objects that was seen, by the cursor of the next.

const RUN_LISTS = { failed: "Failed runs", compensating: "Compensating runs", waiting: "Waiting runs" };

const PAGES = {
  runs({ runs, more, problems, unread }, { state }, { scan, namespaces }) {
    const total = namespaces.reduce((sum, [, count]) => sum + count, 0);
    const progress = scan.complete ? `Across ${some(total, "object")}, newest first.`
      : [`Looked at ${number(scan.looked_at)} of ${some(total, "object")} so far. `, h("progress", { max: total, value: scan.looked_at })];
    return [
      heading(RUN_LISTS[state.trim().toLowerCase()], progress),
      table(runs, { Run: run => runLink(run, run), ...WHO, ...RUN }, scan.complete ? `There are no ${state} runs.` : "None so far."),
      more && note("There are older ones. ", code("actorhost runs"), " lists them all."),
      problems.map(problem => warning(`Not read: ${problem}`)),
      unread > problems.length && note(`And ${number(unread - problems.length)} more. `, code("actorhost check"), " lists them all."),
    ];
  },

  awake(host) {
    if (host.state === "stopped") return [heading("Awake"), h("p.card.empty", "No host is running here, so nothing is awake.")];
    if (host.state === "silent") return [heading("Awake"), warning(`The host does not answer. ${host.problem}`)];
    return [
      heading("Awake", "The objects in memory, and what keeps each there."),
      facts({ Awake: number(host.awake), Sockets: number(host.sockets), Calls: number(host.calls), Commits: number(host.commits), Wakes: number(host.wakes) }),
      table(host.objects, { ...WHO, Why: each => each.why }, "All objects are asleep."),
      host.awake > host.objects.length && note(`And ${number(host.awake - host.objects.length)} more. The busy ones come first.`),
    ];
  },

  wakes: ({ objects, more }, _, { host }) => [
    heading("Upcoming wakes", host.state === "stopped" ? "No host is running, so these wait until one starts." : "Soonest first."),
    table(objects, { ...WHO, ...STORED }, "No object has a time at which to wake."),
    more && note("Others wake later."),
  ],

  objects({ objects, next }, { namespace, after = "" }, { namespaces }) {
    if (next) earlier.set(next, after);
    const to = cursor => cursor != null && href("objects", { namespace, after: cursor });
    return [
      heading(namespace, `${some(new Map(namespaces).get(namespace) ?? 0, "object")}, in the order of their ids.`),
      (after || next) && h("div.tools", button("First", after && to("")), button("Previous", to(earlier.get(after))), button("Next", to(next))),
      table(objects, { Object: objectLink, Id: each => code(each.id.slice(0, 12)), ...STORED }, "No object here has stored anything."),
    ];
  },

  find({ objects }, { name }) {
    if (objects.length === 1) location.replace(objectLink(objects[0]).href);
    return [heading(name), table(objects, WHO, "No object has this name or id. It must be given whole.")];
  },

  object(object) {
    const job = { State: each => badge(each.state), Due: each => when(each.due), Error: each => said(each.error) };
    const parts = Object.entries({
      runs: { Run: run => runLink(object, run), State: run => badge(run.state), ...RUN },
      messages: {
        "To, and id": each => [linkTo(each.to), h("code.whole", each.id)],
        What: each => [each.what, each.arguments && code(each.arguments)],
        For: each => each.run_id && link("run", { namespace: object.namespace, id: object.id, run: each.run_id }, `${each.run_id}: ${each.step}`),
        State: job.State,
        Due: each => each.behind ? "behind another" : when(each.due),
        Failures: each => each.failures || null,
        Error: job.Error,
      },
      schedules: { Callback: each => each.callback, Id: each => each.id, Repeats: each => each.repeats, Payload: each => code(each.payload), ...job },
      keys: { Key: each => each.key, Value: each => code(each.value) },
      tables: { Table: each => each.table, Rows: each => number(each.rows) },
      streams: { Stream: each => each.stream_id, State: each => badge(each.state), Tag: each => each.tag, Chunks: each => number(each.chunks) },
      jobs: { Capability: each => each.capability, Name: each => each.name, Id: each => each.id, ...job },
    });
    return [
      heading(nameOf(object), code(object.file ?? object.id), link("objects", { namespace: object.namespace }, object.namespace)),
      facts({ Size: size(object.size), "Next wake": when(object.next_wake) ?? "none", Alarm: when(object.alarm) }),
      object.deleted && h("p.card.notice", "It has been deleted, and is still delivering its messages. It goes once they have arrived."),
      object.held && warning(`It is held: ${HELD}.`),
      parts.map(([part, columns]) => {
        const shown = object[part].length, total = object.counts[part] ?? shown;
        return shown > 0 && h("section", { "data-key": part },
          h("h2", part, h("small", total > shown ? `${number(shown)} of ${number(total)}` : number(total))), table(object[part], columns));
      }),
    ];
  },

  run(run, place) {
    const { counts, page, pages } = run;
    const to = wanted => wanted >= 1 && wanted <= pages && wanted !== page && href("run", { ...place, page: wanted });
    const toggled = href("run", { ...place, page: null, only: place.only ? null : "troubled" });
    const shownBelow = run.steps.findLast(step => step.error && step.state === "failed")?.error;
    const error = run.error ?? run.cause?.error;
    const values = ["input", "metadata", "result"].filter(name => !["null", "{}"].includes(run[name]));
    return [
      heading([h("bdi", run.idempotency_key ?? run.run_id), badge(run.state)], run.why,
        link("objects", { namespace: run.namespace }, run.namespace), objectLink(run)),
      facts({
        Task: run.definition,
        "Run id": run.idempotency_key == null ? null : run.run_id,
        Parent: run.parent && linkTo(run.parent),
        Round: run.round && number(run.round),
        Queue: run.queue,
        Created: when(run.created_at),
        Settled: when(run.settled_at),
        Wakes: when(run.wake_at),
        Deadline: when(run.deadline),
        Steps: number(counts.steps),
        "Failed attempts": number(counts.failures),
        Interruptions: number(counts.cut_off),
        Status: run.status_message,
      }),
      error && said(error) !== said(shownBelow) && failure(error),
      (pages > 1 || place.only) && h("div.tools",
        button("First", to(1)), button("Previous", to(page - 1)), h("span", `Page ${page} of ${pages}`), button("Next", to(page + 1)), button("Last", to(pages)),
        (place.only || counts.troubled > 0) && button(place.only ? "All steps" : `Only the ${number(counts.troubled)} troubled or unfinished`, toggled)),
      run.steps.length ? timeline(run) : h("p.card.empty", place.only ? "No step had trouble." : "It has reached no step."),
      values.length > 0 && h("dl.card.values", values.map(name => [h("dt", name), h("dd", code(run[name]))])),
    ];
  },
};

function drawSide({ title, namespaces, host, scan }, view, place) {
  const item = (text, to, values, count, current) =>
    h("a", { href: href(to, values), "aria-current": current && "page" }, h("span", text), count);
  const runs = ([state, text]) => {
    const count = scan.runs[state];
    return item(text, "runs", { state },
      count > 0 && h("b", { class: state }, number(count), (!scan.complete || scan.uncounted[state]) && "+"),
      view === "runs" && place.state === state);
  };
  draw("nav",
    h("h2", "Activity"),
    Object.entries(RUN_LISTS).map(runs),
    item("Awake", "awake", {}, host.state === "running" && h("b", number(host.awake)), view === "awake"),
    item("Upcoming wakes", "wakes", {}, null, view === "wakes"),
    h("h2", "Namespaces"),
    namespaces.map(([namespace, count]) => item(namespace, "objects", { namespace }, h("b", number(count)), place.namespace === namespace)));
  const [look, text] = { running: ["completed", "Host running"], stopped: ["abandoned", "No host is running"], silent: ["waiting", "The host does not answer"] }[host.state];
  draw("footer", h("p", h("span", { class: `dot ${look}` }), text), h("small", title));
  document.title = `${title} · actorhost inspector`;
}

// Polling

async function ask(question, values = {}) {
  const response = await fetch(`api/${question}${location.search}&${search(values)}`);
  const answer = await response.json();
  return response.ok ? answer : { refusal: answer.error };
}

let latest = 0, timer, overview, drawn;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest, began = performance.now(), hash = location.hash;
  const [, view, query] = /^#([^?]*)\??(.*)/.exec(hash.length > 1 ? hash : "#runs?state=failed");
  const place = Object.fromEntries(new URLSearchParams(query));
  try {
    const next = ask("overview").then(answer => answer.refusal ? Promise.reject(answer) : (overview = answer));
    const asked = Object.hasOwn(PAGES, view) ? ask(view, place) : { refusal: "There is no such page." };
    // On a move, the last overview will do, so that a host that is slow to answer does not hold the page up.
    const [answer] = await Promise.all([asked, Promise.race([next, overview && drawn !== hash ? overview : next])]);
    if (turn !== latest) return;
    drawSide(overview, view, place);
    draw("main", h("div", { "data-key": hash }, answer.refusal ? warning(answer.refusal) : PAGES[view](answer, place, overview)));
    if (drawn !== hash) scrollTo(0, 0);
    drawn = hash;
    document.body.classList.remove("stale");
  } catch (error) {
    if (turn !== latest) return;
    draw("footer", h("p", h("span.dot.failed"), error.refusal ?? "Cannot reach the inspector"), h("small", "Trying again"));
    document.body.classList.add("stale");
    if (!error.refusal) console.error(error);
  }
  // A page that is slow to make is asked for less often, and one that is out of sight not at all.
  timer = setTimeout(() => document.hidden || refresh(), Math.max(POLL_MS, Math.min(5 * (performance.now() - began), 5 * POLL_MS)));
}

addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
document.querySelector("#find").addEventListener("submit", event => {
  event.preventDefault();
  const name = new FormData(event.target).get("name");
  if (name) location.hash = href("find", { name });
  event.target.reset();
});
refresh();
