// Shows the results of a search, and the preview of a cluster, as their forms are typed.

import { aimAt, refresh } from "./live.js";

const TYPING_MS = 200;

const byId = (id) => document.getElementById(id);
const cluster = document.querySelector("[data-cluster]");
let isReshaping = false;

function urlOf(form) {
  const fields = new FormData(form);
  fields.delete("fitted");
  return `${form.getAttribute("action")}?${new URLSearchParams(fields)}`;
}

function showUrlOf(form) {
  aimAt(urlOf(form));
  history.replaceState(null, "", urlOf(form));
}

// What is shown was true of what the form said before, so a verdict goes until the next one comes.
function markBusy(form) {
  byId("outcome")?.remove();
  form.setAttribute("aria-busy", "true");
  byId("verdict")?.replaceChildren(byId("checking").content.cloneNode(true));
}

function showAsTyped(form) {
  let timer;
  form.addEventListener("input", () => {
    clearTimeout(timer);
    aimAt(urlOf(form));
    markBusy(form);
    timer = setTimeout(() => {
      history.replaceState(null, "", urlOf(form));
      refresh();
    }, TYPING_MS);
  });
}

// To load a page would give the browser's own error while the server is away, and nothing would try again.
function searchInPlace(event) {
  event.preventDefault();
  event.target.dispatchEvent(new Event("input"));
}

async function changeShape(event) {
  const button = event.submitter;
  if (button?.formMethod === "post") return;
  event.preventDefault();
  if (button?.name !== "do" || isReshaping) return;
  const before = new Set([...cluster.querySelectorAll("[id]")].map((element) => element.id));
  const query = `&${new URLSearchParams({ do: button.value })}`;
  isReshaping = true;
  aimAt(urlOf(cluster));
  markBusy(cluster);
  while (!(await refresh({ query, selector: "#pools, [data-live]" })));
  isReshaping = false;
  showUrlOf(cluster);
  const added = [...cluster.querySelectorAll("#pools [id]")].find((element) => !before.has(element.id));
  if (added || document.activeElement === document.body) (added ?? byId("name")).focus();
}

// A fix's button has `data-set`, which lists the fields to change as ID=VALUE.
function applyFix({ target }) {
  for (const setting of target.dataset.set?.split(" ") ?? []) {
    const [id, value] = setting.split("=");
    const input = byId(id);
    if (input.type === "checkbox") input.checked = true;
    else input.value = value;
    input.closest("details")?.setAttribute("open", "");
    input.focus();
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }
}

document.querySelectorAll("[data-cluster], [data-search]").forEach(showAsTyped);
document.querySelector("[data-search]")?.addEventListener("submit", searchInPlace);
if (cluster) {
  cluster.addEventListener("submit", changeShape);
  cluster.addEventListener("click", applyFix);
  if (document.querySelector("#outcome[role=alert]")) showUrlOf(cluster);
  else aimAt(urlOf(cluster));
  if (byId("no-fixes-yet")) refresh();
}
