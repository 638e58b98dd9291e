// The page works without this. It copies a chosen file into the form, and stops a form that is too large.

const FORM_BYTES = 2 ** 20; // the most that the console reads
const TOO_LARGE = "This is too large for the console. Use: slotwise fabric import FILE";

const form = document.getElementById("fabric-import");
const upload = document.getElementById("upload");
const { text } = form.elements;

function checkSize() {
  // Each line break is sent as two characters, and Apply adds a digest.
  const encoded = new URLSearchParams(new FormData(form)).toString().replaceAll("%0A", "%0D%0A");
  text.setCustomValidity(encoded.length + 100 > FORM_BYTES ? TOO_LARGE : "");
}

upload.hidden = false;
upload.addEventListener("change", async ({ target }) => {
  const [file] = target.files;
  if (!file) return;
  const isTooLarge = file.size > FORM_BYTES;
  text.value = isTooLarge ? "" : await file.text();
  if (isTooLarge) text.setCustomValidity(TOO_LARGE);
  else checkSize();
  text.reportValidity();
});
text.addEventListener("input", checkSize);
