// Keeps the parts marked data-live current, and leaves a page whose session is no longer the browser's.

const REST_MS = 1500; // between refreshes, however busy the ledger is
const RETRY_MS = 1000;
const TIMEOUT_MS = 60_000;

const byId = (id) => document.getElementById(id);
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const csrfTokenOf = (page) => page.querySelector("header [name=csrf]")?.value;
const csrfToken = csrfTokenOf(document);
const pageId = document.querySelector("[name=page_id]")?.value;
const { changes, url } = document.body.dataset;
let shownUrl = url;
let latest = 0;
let isLeaving = false;

// Makes `newUrl` the one that the page shows from now on. What is on its way is out of date.
export function aimAt(newUrl) {
  shownUrl = newUrl;
  latest++;
  isLeaving = false;
}

// Replaces the live parts, or those that `selector` names, and tries until the server answers.
// False if something newer has overtaken it.
export async function refresh({ query = "", selector = "[data-live]" } = {}) {
  const turn = ++latest;
  const isWanted = () => turn === latest && !isLeaving;
  while (isWanted()) {
    const page = await fetchPage(shownUrl + query).catch(() => null);
    if (!isWanted()) break;
    byId("connection").hidden = page !== null;
    if (page === null) await sleep(RETRY_MS);
    else if (csrfTokenOf(page) !== csrfToken || page.getElementById("problem")) loadAnew();
    else {
      replaceParts(page, selector);
      document.querySelector("[aria-busy]")?.removeAttribute("aria-busy");
      return true;
    }
  }
  return isLeaving;
}

async function fetchPage(pageUrl) {
  const headers = { "X-Refresh": "yes" }; // The page is up, so the server may take time over what is slow to find.
  const response = await fetch(pageUrl, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status >= 500) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// What is on screen may be another user's, so it goes at once. A reload could send a form again.
function loadAnew() {
  isLeaving = true;
  byId("main").replaceChildren();
  location.replace(shownUrl);
}

// Keeps the focus, what is open, and what has been typed.
function replaceParts(page, selector) {
  // This is still the same page, so a new id must not make its forms look changed.
  for (const field of page.querySelectorAll("[name=page_id]")) field.setAttribute("value", pageId);
  const focused = document.activeElement;
  for (const part of document.querySelectorAll(selector)) {
    const fresh = page.getElementById(part.id);
    if (!fresh || !part.isConnected) continue;
    for (const open of part.querySelectorAll("details[id][open]")) page.getElementById(open.id)?.setAttribute("open", "");
    if (fresh.innerHTML === part.innerHTML) continue;
    const chosen = part.value;
    const scrolled = [...part.querySelectorAll(".scroll")].map((element) => element.scrollLeft);
    const typed = part.querySelectorAll("[data-typed]");
    part.replaceChildren(...fresh.childNodes);
    for (const input of typed) byId(input.id)?.replaceWith(input);
    if (chosen !== undefined) part.value = chosen;
    part.querySelectorAll(".scroll").forEach((element, index) => (element.scrollLeft = scrolled[index] ?? 0));
  }
  if (focused !== document.activeElement) replacementOf(focused)?.focus({ preventScroll: true });
}

function replacementOf(element) {
  if (element.id) return byId(element.id);
  if (element.matches("summary")) return byId(element.parentElement?.id)?.querySelector("summary");
  const key = ["href", "aria-label", "value"].find((name) => element.hasAttribute(name));
  return key && document.querySelector(`main ${element.localName}[${key}="${CSS.escape(element.getAttribute(key))}"]`);
}

// Returns the ledger's revision, once it is not `seen`.
async function nextRevision(seen) {
  const headers = { "X-CSRF-Token": csrfToken };
  const response = await fetch(`${changes}?wait=${seen}`, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error(response.statusText);
  const revision = await response.text();
  if (revision === "signed out" && !isLeaving) loadAnew();
  return revision;
}

async function stayLive(revision) {
  for (;;) {
    try {
      // After an outage it asks for an answer at once, so that the warning does not linger.
      const now = await nextRevision(byId("connection").hidden ? revision : "");
      byId("connection").hidden = true;
      while (document.hidden) await sleep(500);
      const began = performance.now();
      if (now !== revision && document.querySelector("[data-live]")) await refresh();
      revision = now;
      await sleep(REST_MS + 3 * (performance.now() - began));
    } catch {
      byId("connection").hidden = isLeaving;
      await sleep(RETRY_MS);
    }
  }
}

// A page's own form changes the ledger, and to load the page anew for that would cancel the one that follows.
addEventListener("submit", (event) => (isLeaving = !event.defaultPrevented));
addEventListener("pageshow", () => (isLeaving = false));
addEventListener("input", ({ target }) => target.form?.method === "post" && (target.dataset.typed = ""));

// To sign in changes nothing in the ledger, so no poll would end. The browser's tabs tell each other.
const tabs = new BroadcastChannel("slotwise-session");
tabs.postMessage(csrfToken);
if (changes) {
  history.replaceState(null, "", shownUrl + location.hash); // A reload neither sends a form again nor repeats its outcome.
  tabs.onmessage = ({ data }) => data !== csrfToken && nextRevision("").catch(() => {});
  stayLive(document.body.dataset.revision);
}
