// Search, a node's evidence, and the map's keys. Text only ever enters the page as text nodes.
"use strict";

const PAGE_SIZE = 10;
const MOST_TRIALS = 200;
const byId = (id) => document.getElementById(id);
const index = JSON.parse(byId("index").textContent);
const word = (number) => index.words[number];
const nodes = index.nodes.map(([name, rank, place, hardware, why, parts, findings], number) => ({
  number,
  name,
  rank,
  state: index.states[rank][0],
  label: index.states[rank][1],
  place: word(place),
  hardware: word(hardware),
  why: word(why),
  parts: word(parts),
  findings: findings.map((finding) => finding.map(word)),
}));

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const marked = (state, text) => element("span", "tight", element("span", `mark ${state}`), text);
const row = (cells, tag = "td") => element("tr", "", ...cells.map((one) => element(tag, "", one)));

function table(title, heads, rows) {
  if (!rows.length) return [];
  const body = element("tbody", "", ...rows.map((cells) => row(cells)));
  const whole = element("table", "", element("thead", "", row(heads, "th")), body);
  return [element("h3", "", title), element("div", "scroll", whole)];
}

function nodeLink(node) {
  const link = element("button", "link", node.name);
  link.dataset.node = node.number;
  return link;
}

// A node's evidence

function trialRow(node, [category, round, members, path, passed, result, message]) {
  const partner = members.length === 2 && nodes[members.find((one) => one !== node.number)];
  const company = members.length > 1 ? `${(members.length - 1).toLocaleString("en")} others` : "alone";
  const [state, text] =
    passed === null ? ["untested", "no evidence"] : passed ? ["passed", "good"] : ["failed", "bad"];
  const detail = message ? [element("div", "muted", word(message))] : [];
  return [
    word(category),
    String(round),
    element("span", "tight", partner ? nodeLink(partner) : company, path ? `, ${word(path)}` : ""),
    marked(state, text),
    element("div", "", word(result), ...detail),
  ];
}

function faultLines(node) {
  return index.faults.flatMap(([title, blamed, members, advice], number) => {
    if (!members.includes(node.number)) return [];
    const heading = blamed ? "Likely cause" : `Affected by, and not blamed for: ${title}`;
    const commands = document.querySelectorAll(`#fault-${number} .copyable`);
    const steps = element("div", "steps", ...[...commands].map((one) => one.cloneNode(true)));
    const shared = blamed && members.length > 1 ? ` The commands are for all of ${title}.` : "";
    return [element("h3", "", heading), element("p", "", advice + shared), steps];
  });
}

function openNode(node) {
  index.trials ??= JSON.parse(byId("trials").textContent);
  const trials = index.trials.filter((trial) => trial[2].includes(node.number));
  const shown = trials.slice(-MOST_TRIALS).map((trial) => trialRow(node, trial));
  const heading = shown.length < trials.length ? `The last ${shown.length} trials` : "Trials";
  const facts = [node.parts, node.place, node.hardware, byId("devices").textContent].filter(Boolean);
  byId("evidence-name").textContent = node.name;
  byId("evidence-body").replaceChildren(
    element("p", "", marked(node.state, node.label), element("span", "muted", ` \u00b7 ${facts.join(" \u00b7 ")}`)),
    element("p", "", node.why),
    ...faultLines(node),
    ...table("Findings", ["Status", "Finding"], node.findings),
    ...table(heading, ["Category", "Round", "With", "Result", "Measured"], shown),
    ...(trials.length ? [] : [element("p", "muted", "It ran in no trial.")]),
    ...(index.abridged && ["passed", "apart"].includes(node.state)
      ? [element("p", "muted", "Its good single-rail trials with nodes that passed are only in the JSON report.")]
      : []),
    ...table("Parts", ["Part", "Model", "Serial number or id"], index.parts[node.number] ?? []),
  );
  const dialog = byId("evidence");
  if (!dialog.open) dialog.showModal();
  byId("close").focus();
  dialog.scrollTop = 0;
}

// Search

function startSearch() {
  const worstFirst = [...nodes].sort((a, b) => a.rank - b.rank);
  const textOf = (node) =>
    (node.text ??= [node.name, node.place, node.hardware, node.parts, node.why, node.label, ...node.findings.flat()]
      .join(" ")
      .toLowerCase());
  let matches = [];

  function show(limit) {
    const rows = matches.slice(0, limit).map((node) => {
      const evidence = [node.why.includes(node.parts) ? "" : node.parts, node.why || node.findings[0]?.[1]]
        .filter(Boolean)
        .join(": ");
      return row([nodeLink(node), marked(node.state, node.label), node.place, evidence]);
    });
    byId("results").replaceChildren(...rows);
    byId("more").hidden = rows.length === matches.length;
    byId("found").textContent = matches.length
      ? `Showing ${rows.length.toLocaleString("en")} of ${matches.length.toLocaleString("en")}`
      : "No node matches.";
  }

  function search() {
    const terms = byId("query").value.toLowerCase().split(/\s+/).filter(Boolean);
    const state = byId("state").value;
    matches = worstFirst.filter(
      (node) => (!state || node.state === state) && terms.every((term) => textOf(node).includes(term)),
    );
    // A failed node's message names its partners, and must not come before the node asked for.
    const named = (node) => Number(node.name.toLowerCase() === terms[0]);
    matches.sort((a, b) => named(b) - named(a));
    show(PAGE_SIZE);
  }

  byId("query").addEventListener("input", search);
  byId("state").addEventListener("input", search);
  byId("more").addEventListener("click", () => show(byId("results").rows.length + 200));
  byId("query").addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !matches.length) return;
    event.preventDefault();
    openNode(matches[0]);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === byId("query") || byId("evidence").open) return;
    event.preventDefault();
    byId("query").focus();
  });
  search();
}

// The map is one stop for Tab. Left and right move by node, and up and down by rack.

const describe = (node) => [node.name, node.label, node.parts, node.place].filter(Boolean).join(" \u00b7 ");

function startMap(floor) {
  const cells = [...floor.querySelectorAll("[data-node]")];
  const racks = [...floor.querySelectorAll(".cells")];
  let current = floor.querySelector("i.failed") ?? cells[0];

  function choose(cell) {
    current.removeAttribute("tabindex");
    current = cell;
    cell.tabIndex = 0;
    cell.setAttribute("role", "button");
    cell.setAttribute("aria-label", describe(nodes[cell.dataset.node]));
  }

  floor.addEventListener("keydown", (event) => {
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
      openNode(nodes[current.dataset.node]);
    } else if (event.key in moves) {
      choose(moves[event.key] ?? current);
      current.focus();
    } else {
      return;
    }
    event.preventDefault();
  });
  if (current) choose(current);
}

function showTip({ target, clientX, clientY }) {
  const tip = byId("tip");
  const subject = target.closest?.("[data-tip], i[data-node]");
  tip.hidden = !subject;
  if (!subject) return;
  tip.textContent = subject.dataset.tip ?? describe(nodes[subject.dataset.node]);
  const box = subject.getBoundingClientRect();
  const left = Math.min(clientX ?? box.left, innerWidth - tip.offsetWidth - 24);
  const top = (clientY ?? box.top) - tip.offsetHeight - 10;
  tip.style.left = `${Math.max(4, left)}px`;
  tip.style.top = `${Math.max(4, top)}px`;
}

async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from a page that is served without TLS.
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => {
  const cell = target.closest("[data-node]");
  if (cell) openNode(nodes[cell.dataset.node]);
  else if (target.matches(".copy")) copy(target);
  else if (target === byId("close") || target === byId("evidence")) byId("evidence").close();
});
document.addEventListener("pointerover", showTip);
document.addEventListener("focusin", showTip);

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));

document.querySelectorAll("div.floor").forEach(startMap);
if (byId("nodes")) startSearch();
