// Draws the state. Text from the model or from a file's name is only ever set as text, never as markup.
import { command } from "./command.js";
import { askAttribute, lengths, openSample, select } from "./store.js";

export const $ = (id) => document.getElementById(id);

const COLOURS = ["#d62728", "#1f77b4", "#218c21", "#c86400", "#9440c8", "#008c96", "#c8288c", "#786e00"];
const HINTS = {
  box: "Drag a box. With the photograph in focus, the arrow keys move it, and Shift and the arrows resize it.",
  click: "Click a thing, and a detector picks the box around it. The first click downloads the detector (613 MB).",
  brush: "Paint over what you mean. Each stroke adds to the mask.",
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const drawn = new Map();

/** Whether a part of the page is out of date. Redrawing a button for nothing would lose a click or the focus. */
function hasChanged(part, value) {
  const changed = !drawn.has(part) || drawn.get(part) !== value;
  drawn.set(part, value);
  return changed;
}

function place(frame, [x0, y0, x1 = x0, y1 = y0], { width, height }) {
  const percent = (value, side) => `${(100 * value) / side}%`;
  Object.assign(frame.style, { left: percent(x0, width), top: percent(y0, height) });
  if (x1 > x0) Object.assign(frame.style, { width: percent(x1 - x0, width), height: percent(y1 - y0, height) });
}

function press(buttons, isPressed) {
  for (const button of buttons) button.setAttribute("aria-pressed", Boolean(isPressed(button)));
}

function drawChoices({ info, photo, tool, attribute }) {
  if (info && hasChanged("info", info)) {
    const sample = (name) => {
      const picture = element("img", { src: `/samples/${name}`, alt: name });
      return element("button", { type: "button", name, onclick: () => openSample(name) }, picture);
    };
    const attributeButton = (name) => element("button", { type: "button", name, onclick: () => askAttribute(name) }, name);
    $("samples").replaceChildren(...info.samples.map(sample));
    $("attributes").replaceChildren(...info.attributes.map(attributeButton));
    $("asking").hidden = !info.can_ask;
    $("searching").hidden = !info.can_search;
  }
  press($("samples").children, (button) => photo?.isSample && button.name === photo.file.name);
  press($("attributes").children, (button) => button.name === attribute?.name);
  press(document.querySelectorAll("button[data-tool]"), (button) => button.dataset.tool === tool);
  $("hint").textContent = HINTS[tool];
  $("stage").dataset.tool = tool;
}

function drawPhoto({ photo, region, draft }) {
  if (hasChanged("photo", photo)) {
    $("photo").src = photo.preview;
    $("name").textContent = photo.file.name;
    $("stage").style.setProperty("--shape", photo.width / photo.height);
    $("paint").setAttribute("viewBox", `0 0 ${photo.width} ${photo.height}`);
    $("stage").hidden = $("tools").disabled = $("controls").disabled = false;
  }
  const { box, point, mask = [] } = draft ?? region;
  $("box").hidden = !box;
  $("dot").hidden = !point;
  if (box) place($("box"), box, photo);
  if (point) place($("dot"), point, photo);
  const outline = document.createElementNS($("paint").namespaceURI, "path");
  outline.setAttribute("d", mask.map((polygon) => `M${polygon.join(" ")}Z`).join(""));
  $("strokes").replaceChildren(outline);
}

function drawCaptions({ captions, attribute }) {
  const cards = lengths().map((length, number) => [length, captions?.[number].caption ?? ""]);
  if (hasChanged("captions", JSON.stringify(cards))) {
    const card = ([length, text]) =>
      element("div", {}, element("small", {}, length === 1 ? "1 word" : `${length} words`), element("p", {}, text));
    $("captions").replaceChildren(...cards.map(card));
  }
  $("attribute").textContent = attribute?.caption ?? "";
}

function drawFound({ found, photo }) {
  if (!hasChanged("found", found)) return;
  $("regions").replaceChildren();
  $("found").replaceChildren();
  found?.captions.forEach(({ box, caption, score }, number) => {
    const rank = number ? "Another candidate" : "Best fit";
    const text = found.phrase ? `${rank} for “${caption}”, with a score of ${score.toPrecision(2)}` : caption;
    const item = element("li", {}, element("button", { type: "button", onclick: () => select({ box }) }, text));
    const frame = element("div", {}, element("span", {}, number + 1));
    frame.style.color = item.style.color = COLOURS[number % COLOURS.length];
    place(frame, box, photo);
    $("regions").append(frame);
    $("found").append(item);
  });
}

function drawDialogue({ dialogue }) {
  if (!hasChanged("dialogue", JSON.stringify(dialogue))) return;
  const lines = ({ question, answer, error }) => [
    element("p", {}, question),
    element("p", { className: error ? "error" : "" }, answer ?? error ?? "…"),
  ];
  $("dialogue").replaceChildren(...dialogue.flatMap(lines));
}

function drawMatches({ matches }) {
  if (!hasChanged("matches", matches)) return;
  const card = ({ preview, score, name }) => {
    const picture = preview ? element("img", { src: preview, alt: "" }) : "(the file is gone)";
    return element("figure", {}, picture, element("figcaption", {}, `${score.toFixed(2)} ${name}`));
  };
  $("matches").replaceChildren(...(matches ?? []).map(card));
}

function drawCommand(state) {
  const line = command(state);
  if (hasChanged("command", line)) $("command").textContent = line;
  $("save-photo").hidden = !state.photo.isSample;
  $("save-mask").hidden = !state.region.mask;
}

function drawNotes({ notes }) {
  for (const line of document.querySelectorAll("[data-note]")) {
    const { text = "", isError = false } = notes[line.dataset.note] ?? {};
    const isNew = hasChanged(line, text);
    if (isNew) line.textContent = text;
    line.classList.toggle("error", isError);
    if (isNew && isError) line.scrollIntoView({ block: "nearest" });
  }
}

export function draw(state) {
  drawChoices(state);
  drawCaptions(state);
  if (state.photo) [drawPhoto, drawFound, drawDialogue, drawMatches, drawCommand].forEach((part) => part(state));
  drawNotes(state);
}
