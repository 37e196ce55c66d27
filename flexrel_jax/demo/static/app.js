// Connects the page's controls to the store.
import { follow } from "./stage.js";
import * as store from "./store.js";
import { $, draw } from "./view.js";

function onSubmit(id, act) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

function save(name, content) {
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(content), download: name });
  link.click();
}

$("file").onchange = ({ target }) => {
  store.openFile(target.files[0]);
  target.value = ""; // or choosing the same file again would be no change
};
document.onpaste = (event) => store.openFile(event.clipboardData.files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  store.openFile(event.dataTransfer.files[0]);
};

follow($("stage"));
for (const button of document.querySelectorAll("button[data-tool]")) {
  button.onclick = () => store.setTool(button.dataset.tool);
}
$("clear").onclick = () => store.select({});
$("length").oninput = ({ target }) => store.setOptions({ longest: Number(target.value) });
$("prefix").oninput = ({ target }) => store.setOptions({ prefix: target.value });
$("describe").onclick = store.describe;
onSubmit("find", () => $("phrase").value.trim() && store.find($("phrase").value.trim()));
onSubmit("search", () => store.searchSimilar($("different").checked));
onSubmit("ask", () => {
  const question = $("question").value.trim();
  $("question").value = ""; // now, so that a second Enter sends nothing and the answer erases nothing
  if (question) store.ask(question);
});

$("copy").onclick = async () => {
  try {
    await navigator.clipboard.writeText($("command").textContent);
    store.note("command", "Copied.");
  } catch {
    getSelection().selectAllChildren($("command"));
    store.note("command", "This browser does not let the page copy. The command is selected for you.");
  }
};
$("save-photo").onclick = () => save(store.state.photo.file.name, store.state.photo.file);
$("save-mask").onclick = () => save("mask.json", new Blob([JSON.stringify(store.state.region.mask)]));

// A browser may restore the controls' values on a reload.
Object.assign(store.state, { longest: Number($("length").value), prefix: $("prefix").value });
store.onChange(draw);
store.start();
