// Sends a reviewer's answer, by button or by key, and goes on to the next question.
const form = document.querySelector("#answer");
const fault = document.querySelector("#fault");
const evidence = document.querySelector("#evidence");
const fields = Object.fromEntries(new FormData(form));
const given = JSON.parse(sessionStorage[fields.id] ?? "[]"); // this tab's answers, to take back
const buttons = [...form.querySelectorAll("button")];
const enable = (enabled) => buttons.forEach((button) => (button.disabled = !enabled));

// The buttons start disabled, so that the second half of a double click cannot grade this question.
setTimeout(enable, 300, true);
// The address always names the question that is shown, so that a link or a reload gives it again.
if (fields.question) history.replaceState(null, "", `?${new URLSearchParams({ id: fields.id, question: fields.question })}`);
by?.addEventListener("keydown", ({ key }) => key === "Enter" && by.blur());
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
form.querySelector("[value=undo]").hidden = !given.length;
if (evidence) {
  evidence.open = sessionStorage.evidence === "true";
  evidence.ontoggle = () => (sessionStorage.evidence = evidence.open);
}

// Other reviewers get other questions. If one of them took this one a moment ago, go on to the next.
async function hold() {
  const response = await fetch("hold", { method: "POST", body: new URLSearchParams({ question: fields.question }) });
  const { held } = await response.json();
  if (held === false && "free" in form.dataset) location.replace(`?${new URLSearchParams({ id: fields.id })}`);
}
if (fields.question) hold().catch(() => null);

async function send(answer) {
  enable(false);
  const undo = answer === "undo";
  const body = new URLSearchParams({ ...(undo ? given.at(-1) : fields), answer, by: by?.value ?? "" });
  const response = await fetch("grade", { method: "POST", body }).catch(() => null);
  const reply = await response?.json().catch(() => null);
  if (reply?.next) {
    sessionStorage[fields.id] = JSON.stringify(undo ? given.slice(0, -1) : [...given, fields]);
    location.assign(reply.next);
    return;
  }
  const gone = response?.status === 403 && "This address no longer works. Open the one that turnout ui printed last.";
  fault.textContent = reply?.text || gone || "No answer came. Trying again is safe: an answer counts only once.";
  enable(true);
}

for (const button of buttons) button.onclick = () => send(button.value);
addEventListener("keydown", (event) => {
  if (event.target === by || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const pressed = (button) => !button.hidden && button.ariaKeyShortcuts === event.key.toLowerCase();
  buttons.find(pressed)?.click();
});
