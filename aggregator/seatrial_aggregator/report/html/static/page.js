// What every page does: copy buttons, tooltips and printing. Text only enters a page as text nodes.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Another script may tell of more things than those with a `data-tip`.
let tipOf = (subject) => subject.dataset.tip;

function showTip({ target, clientX, clientY }) {
  const tip = byId("tip");
  const subject = target.closest?.("[data-tip], i[data-node]");
  if (!tip) return;
  tip.hidden = !subject;
  if (!subject) return;
  tip.textContent = tipOf(subject);
  const box = subject.getBoundingClientRect();
  const left = Math.min(clientX ?? box.left, innerWidth - tip.offsetWidth - 24);
  const top = (clientY ?? box.top) - tip.offsetHeight - 10;
  tip.style.left = `${Math.max(4, left)}px`;
  tip.style.top = `${Math.max(4, top)}px`;
}

const hideTip = () => showTip({ target: document });

async function copy(button) {
  const code = button.previousElementSibling;
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    // Browsers keep the clipboard from a page that is served without TLS.
    getSelection().selectAllChildren(code);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("click", ({ target }) => target.matches(".copy") && copy(target));
document.addEventListener("pointerover", showTip);
document.addEventListener("focusin", showTip);
// A finger never leaves what it tapped, so nothing else would take its tooltip away.
document.addEventListener("scroll", hideTip, { capture: true, passive: true });

let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  folded.forEach((details) => (details.open = true));
});
addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)));
