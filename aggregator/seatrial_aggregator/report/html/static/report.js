// A node's evidence in a report, at the address #node=NAME. Needs page.js and nodes.js.

const MOST_TRIALS = 200;
const PASSED = ["passed", "apart", "borrowed"];
const dialog = byId("evidence");
let data;
const word = (number) => data.words[number];
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function table(title, heads, rows) {
  if (!rows.length) return [];
  const body = element("tbody", "", ...rows.map((cells) => row(cells)));
  const whole = element("table", "stack", element("thead", "", row(heads, "th")), body);
  return [element("h3", "", title), whole];
}

function trialRow(node, [, round, members, path, passed, result, message, why]) {
  const partner = members.length === 2 && nodes[members.find((one) => one !== node.number)];
  const company = members.length > 1 ? plural(members.length - 1, "other") : "alone";
  const [state, text] =
    passed === null ? ["untested", "no evidence"] : passed ? ["passed", "good"] : ["failed", "bad"];
  const details = [PASSED.includes(node.state) && why, message].filter(Boolean);
  return [
    element("span", "muted tight", `Round ${round}`),
    element("span", "", partner ? nodeLink(partner) : company, path ? element("span", "tight", `, ${word(path)}`) : ""),
    marked(state, text),
    element("div", "", word(result), ...details.map((one) => element("div", "muted", word(one)))),
  ];
}

function trialTables(node, trials) {
  return [...new Set(trials.map(([category]) => category))].flatMap((category) => {
    const own = trials.filter((trial) => trial[0] === category);
    const rows = own.slice(-MOST_TRIALS).map((trial) => trialRow(node, trial));
    const which = rows.length < own.length ? `The last ${rows.length} trials` : "Trials";
    return table(`${which} of ${word(category)}`, ["When", "With", "Result", "Measured"], rows);
  });
}

function innocence(node, trials) {
  const reasons = new Map();
  const bad = trials.filter((trial) => trial[4] === false);
  if (!bad.length || !PASSED.includes(node.state)) return [];
  bad.forEach((trial) => reasons.set(trial[7], (reasons.get(trial[7]) ?? 0) + 1));
  const good = trials.filter((trial) => trial[4]).length;
  const items = [...reasons].map(([why, count]) => element("li", "", `${plural(count, "bad trial")}: ${word(why)}`));
  const besides = good ? [element("li", "", `It ran well in ${plural(good, "other trial")}.`)] : [];
  const list = element("ul", "innocence", ...items, ...besides);
  return [element("h3", "", "Why it is not blamed for its bad trials"), list];
}

function faultLines(node) {
  return data.faults.flatMap(([title, blamed, members, advice], number) => {
    if (!members.includes(node.number)) return [];
    const fault = byId(`fault-${number}`);
    const copies = (found) => [...found].map((one) => one.cloneNode(true));
    const own = [...fault.querySelectorAll(".blamed")].filter((one) => one.querySelector("a").text === node.name);
    const parts = copies(own.flatMap((one) => [...one.querySelectorAll(".part")]));
    const heading = blamed ? "What to repair" : `Affected by, and not blamed for: ${title}`;
    const steps = element("div", "steps", ...copies(fault.querySelectorAll(".copyable")));
    const shared = blamed && members.length > 1 ? ` The commands are for all of ${title}.` : "";
    return [element("h3", "", heading), ...parts, element("p", "", `Likely cause: ${advice}${shared}`), steps];
  });
}

function showNode(node) {
  data ??= JSON.parse(byId("evidence-data").textContent);
  const trials = data.trials.filter((trial) => trial[2].includes(node.number));
  const facts = [node.place, node.hardware, byId("devices").textContent].filter(Boolean);
  const worded = (rows = []) => rows.map((cells) => cells.map(word));
  byId("evidence-name").textContent = node.name;
  byId("evidence-body").replaceChildren(
    element("p", "", marked(node.state, node.label), element("span", "muted", ` \u00b7 ${facts.join(" \u00b7 ")}`)),
    element("p", "", PASSED.includes(node.state) ? "" : node.why),
    ...innocence(node, trials),
    ...faultLines(node),
    ...table("Findings", ["Status", "Finding"], worded(data.findings[node.number])),
    ...trialTables(node, trials),
    ...(trials.length ? [] : [element("p", "muted", "It ran in no trial.")]),
    ...(data.abridged && PASSED.includes(node.state)
      ? [element("p", "muted", "Its good single-rail trials with nodes that passed are only in the JSON report.")]
      : []),
    ...table("Parts", ["Part", "Where", "Model", "Serial number or id"], worded(data.parts[node.number])),
  );
  if (!dialog.open) dialog.showModal();
  byId("close").focus();
  dialog.scrollTop = 0;
}

function nodeAt(hash) {
  const name = new URLSearchParams(hash.slice(1)).get("node");
  return name !== null && nodes.find((node) => node.name === name);
}

function followAddress() {
  const node = nodeAt(location.hash);
  if (node) showNode(node);
  else dialog.close();
}

// Each node is a step of the history, so that Back closes it and stays in the report.
goToNode = (node) => {
  history.pushState(null, "", nodeUrl(node));
  showNode(node);
};

dialog.addEventListener("close", () => {
  if (!dialog.open && nodeAt(location.hash)) history.pushState(null, "", location.pathname + location.search);
});
addEventListener("popstate", followAddress);
document.addEventListener("click", (event) => {
  const link = event.target.closest("a.node");
  const node = link && nodeAt(link.hash);
  if (node) {
    event.preventDefault();
    goToNode(node);
  } else if (event.target === byId("close") || event.target === dialog) {
    dialog.close();
  }
});

if (byId("nodes")) startSearch();
followAddress();
