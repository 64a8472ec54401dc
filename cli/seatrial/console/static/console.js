
// Keeps a page of the console current. Needs page.js and nodes.js.

const REST_MS = 2000;
const SILENCE_MS = 15000;
// What the reader, or nodes.js, has set.
const KEPT = ["open", "tabindex", "role", "aria-label"];
let etag = `"${document.body.dataset.etag}"`;
let timer;
let asking = false;

// Only what differs is touched, so focus, selections, scrolling and unfolded lists stay.
function patch(old, fresh) {
  if (old.isEqualNode(fresh) || old.dataset?.filled !== undefined) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && !KEPT.includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const named = new Map([...old.children].filter((one) => one.id).map((one) => [one.id, one]));
  const wanted = new Set([...fresh.children].map((one) => one.id));
  named.forEach((one, id) => wanted.has(id) || one.remove());
  let next = old.firstChild;
  const drop = () => {
    const gone = next;
    next = next.nextSibling;
    gone.remove();
  };
  for (const child of [...fresh.childNodes]) {
    const match = child.id ? named.get(child.id) : !next?.id && next;
    named.delete(child.id);
    const isAlike = match && match.nodeName === child.nodeName;
    if (isAlike) patch(match, child);
    // An element that is moved loses the focus, so what stands before it goes instead.
    while (isAlike && next !== match && !next.id) drop();
    if (isAlike && match === next) next = next.nextSibling;
    else old.insertBefore(isAlike ? match : child, next);
  }
  while (next) drop();
}

function show(fresh) {
  const hadSearch = byId("nodes");
  document.title = fresh.title;
  patch(byId("page"), fresh.getElementById("page"));
  hideTip();
  readIndex();
  prepareMaps();
  if (hadSearch) showMatches();
  else searchAsTheAddressSays();
}

function sayNotLive(state, label, banner) {
  etag = "";
  byId("page").className = `contact-${state}`;
  byId("contact").firstElementChild.textContent = label;
  byId("banner").hidden = !banner;
  byId("banner").textContent = banner;
}

function answered(request) {
  const at = request.getResponseHeader("Seatrial-Read-At");
  if (at === null) {
    const fix = request.status === 403 ? "It has restarted, so open its new address." : "Check that it still runs.";
    sayNotLive("lost", "No contact", `Lost contact with the console. ${fix} This page is out of date.`);
    return;
  }
  if (request.status !== 304) show(request.response);
  etag = request.getResponseHeader("ETag");
  byId("read-at").textContent = at && `${at.slice(11, 19)} UTC`;
  byId("read-at").dataset.day = at.slice(0, 10);
}

// Unlike fetch, this parses the answer, into a document that can run and load nothing.
function ask() {
  clearTimeout(timer);
  if (asking || document.hidden) return;
  asking = true;
  const request = new XMLHttpRequest();
  request.open("GET", location.pathname);
  request.responseType = "document";
  request.timeout = SILENCE_MS;
  if (etag) request.setRequestHeader("If-None-Match", etag);
  request.onloadend = () => {
    asking = false;
    timer = setTimeout(ask, REST_MS);
    answered(request);
  };
  request.send();
}

function searchAsTheAddressSays() {
  if (!byId("nodes")) return;
  const fields = { q: byId("query"), state: byId("state") };
  const given = new URLSearchParams(location.search);
  Object.entries(fields).forEach(([name, field]) => (field.value = given.get(name) ?? ""));
  byId("nodes").addEventListener("input", () => {
    const query = new URLSearchParams(Object.entries(fields).flatMap(([name, { value }]) => (value ? [[name, value]] : [])));
    history.replaceState(null, "", query.size ? `?${query}` : location.pathname);
  });
  addEventListener("beforeprint", () => showUpTo(Infinity));
  addEventListener("afterprint", () => showUpTo(FIRST_RESULTS));
  startSearch();
}

searchAsTheAddressSays();
if (document.body.dataset.once === undefined) {
  // A page that nobody sees asks for nothing, so it is not live until it has asked again.
  document.addEventListener("visibilitychange", () => (document.hidden ? sayNotLive("old", "Paused", "") : ask()));
  ask();
}
