// The search and the map's keys, over the index that search_index.py writes. Needs page.js.

const FIRST_RESULTS = Number(document.body.dataset.results ?? 10);
let nodes = [];
let limit = FIRST_RESULTS;

const nodeUrl = (node) => document.body.dataset.nodeUrl + encodeURIComponent(node.name);
// The report shows a node in place of going to it.
let goToNode = (node) => location.assign(nodeUrl(node));

const marked = (state, text) => element("span", "state", element("span", `mark ${state}`), text);
const row = (cells, tag = "td") => element("tr", "", ...cells.map((one) => element(tag, "", one)));
const describe = (node) => [node.name, node.label, node.parts, node.place].filter(Boolean).join(" \u00b7 ");
tipOf = (subject) => subject.dataset.tip ?? describe(nodes[subject.dataset.node]);

function nodeLink(node) {
  const link = element("a", "node", node.name);
  link.href = nodeUrl(node);
  return link;
}

function readIndex() {
  const { states, words, nodes: rows = [] } = JSON.parse(byId("index")?.textContent ?? "{}");
  nodes = rows.map(([name, rank, place, hardware, why, parts, rails, terms], number) => ({
    number,
    name,
    rank,
    state: states[rank][0],
    label: states[rank][1],
    place: words[place],
    hardware: words[hardware],
    why: words[why],
    parts: words[parts],
    rails,
    terms: terms.map((term) => words[term]),
  }));
}

// Search. A node must meet every term.

const literal = (text) => text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
const ownText = (node) =>
  (node.ownText ??= [node.name, node.place, node.hardware, node.parts, node.label].join("\n").toLowerCase());
const allText = (node) => (node.allText ??= [ownText(node), node.why, ...node.terms].join("\n").toLowerCase());

// One item of a host list, such as r[1-4]n[01-16,20]. It is never expanded, so it may be any size.
function hostRange(item) {
  const pieces = item.split(/[[\]]/);
  const shape = pieces.map((piece, at) => (at % 2 ? "(\\d+)" : literal(piece))).join("");
  const pattern = new RegExp(`^${shape}(?:$|\\.)`);
  const holds = (spans, digits) =>
    spans.split(",").some((span) => {
      const [low, high = low] = span.split("-");
      const isPaddedAlike = digits === String(Number(digits)).padStart(low.length, "0");
      return isPaddedAlike && Number(low) <= Number(digits) && Number(digits) <= Number(high);
    });
  return (name) => pattern.exec(name)?.slice(1).every((digits, at) => holds(pieces[2 * at + 1], digits));
}

function testFor(term) {
  const rail = /^rail\s*(\d+)$/.exec(term);
  if (rail) return (node) => node.rails.includes(Number(rail[1]));
  if (/\[[\d,-]+\]|\w,\w/.test(term)) {
    const ranges = term.match(/(?:[^,[\]]|\[[\d,-]+\])+/g).map(hostRange);
    return (node) => ranges.some((holds) => holds(node.name.toLowerCase()));
  }
  // A number must be whole, so that rack-2 is not rack-20. A node's evidence names its partners,
  // so that is read only for a term which is in no node's own name, place or parts.
  const whole = new RegExp(literal(term).replace(/\s+/, " ") + (/\d$/.test(term) ? "(?!\\d)" : ""));
  const tests = [
    ...(/\d/.test(term) ? [(node) => whole.test(ownText(node))] : []),
    (node) => whole.test(allText(node)),
    (node) => node.name.toLowerCase().includes(term),
  ];
  return tests.find((test) => nodes.some(test)) ?? tests[0];
}

function matches() {
  const tests = (byId("query").value.toLowerCase().match(/\brail\s*\d+\b|\S+/g) ?? []).map(testFor);
  const state = byId("state").value;
  return nodes
    .filter((node) => (!state || node.state === state) && tests.every((test) => test(node)))
    .sort((a, b) => a.rank - b.rank);
}

function showMatches() {
  const found = matches();
  const rows = found.slice(0, limit).map((node) => {
    const why = [node.why.includes(node.parts) ? "" : node.parts, node.why].filter(Boolean).join(": ");
    return row([nodeLink(node), marked(node.state, node.label), node.place, why]);
  });
  byId("results").replaceChildren(...rows);
  byId("more").hidden = rows.length === found.length;
  byId("found").textContent = found.length
    ? `Showing ${rows.length.toLocaleString("en")} of ${found.length.toLocaleString("en")}`
    : "No node matches.";
}

function showUpTo(count) {
  limit = count;
  showMatches();
}

function startSearch() {
  byId("nodes").addEventListener("input", () => showUpTo(FIRST_RESULTS));
  byId("more").addEventListener("click", () => showUpTo(limit + 200));
  byId("query").addEventListener("keydown", (event) => {
    const [first] = event.key === "Enter" ? matches() : [];
    if (!first) return;
    event.preventDefault();
    goToNode(first);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("query") || document.querySelector("dialog[open]")) return;
    event.preventDefault();
    byId("query").focus();
  });
  showMatches();
}

// A map is one stop for Tab. Left and right move by node, and up and down by rack.

function choose(floor, cell) {
  const last = floor.querySelector("[tabindex]");
  if (last !== cell) last?.removeAttribute("tabindex");
  cell.tabIndex = 0;
  cell.setAttribute("role", "button");
  cell.setAttribute("aria-label", describe(nodes[cell.dataset.node]));
}

function prepareMaps() {
  for (const floor of document.querySelectorAll("div.floor")) {
    const cell = floor.querySelector("[tabindex]") ?? floor.querySelector("i.failed") ?? floor.querySelector("i");
    if (cell) choose(floor, cell);
  }
}

document.addEventListener("keydown", (event) => {
  const current = event.target;
  if (!current.matches("i[data-node]")) return;
  const floor = current.closest(".floor");
  const cells = [...floor.querySelectorAll("i")];
  const racks = [...floor.querySelectorAll(".cells")];
  const at = cells.indexOf(current);
  const rack = racks.indexOf(current.parentElement);
  const moves = {
    ArrowRight: cells[at + 1],
    ArrowLeft: cells[at - 1],
    ArrowDown: racks[rack + 1]?.firstElementChild,
    ArrowUp: racks[rack - 1]?.firstElementChild,
    Home: cells[0],
    End: cells.at(-1),
  };
  if (event.key === "Enter" || event.key === " ") {
    goToNode(nodes[current.dataset.node]);
  } else if (event.key in moves) {
    const next = moves[event.key] ?? current;
    choose(floor, next);
    next.focus();
  } else {
    return;
  }
  event.preventDefault();
});

document.addEventListener("click", ({ target }) => {
  const cell = target.closest("i[data-node]");
  if (cell) goToNode(nodes[cell.dataset.node]);
});

readIndex();
prepareMaps();
