// Pages work without scripts. This one loads the others, and serves the buttons that every page may have.

import "./live.js";
import "./typed_forms.js";

const byId = (id) => document.getElementById(id);

async function copy(button) {
  const text = byId(button.dataset.copy);
  getSelection().selectAllChildren(text); // all that can be done where there is no clipboard, as over plain HTTP
  button.textContent = await navigator.clipboard?.writeText(text.textContent).then(() => "Copied", () => "") || "Selected";
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

function switchTheme() {
  const root = document.documentElement.dataset;
  const isDark = root.theme ? root.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.theme = isDark ? "light" : "dark";
  document.cookie = `slotwise-theme=${root.theme}; path=/console; max-age=31536000; samesite=lax`;
}

document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.dataset?.copy) copy(target);
  // The second click of a double click may land on the next page, where that button does something else.
  if (event.detail > 1 && (target.formMethod || target.form?.method) === "post" && target.type === "submit") event.preventDefault();
});
byId("theme").hidden = false;
byId("theme").addEventListener("click", switchTheme);
