// Text from the model or from a file name is only ever set as text, never as markup.
const $ = (id) => document.getElementById(id);
const COLOURS = ["#d62728", "#1f77b4", "#218c21", "#c86400", "#9440c8", "#008c96", "#c8288c", "#786e00"];
const KEY_STEP = 0.02;
const MIN_SIDE = 0.01;

let upload = null;
let box = null; // fractions x0, y0, x1, y1; null is the whole image
let history = [];

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function say(text, isError = false) {
  $("status").textContent = text;
  $("status").className = isError ? "error" : "quiet";
}

/** The reply; or null after showing the error, or if the image has changed meanwhile. */
async function post(route, body, doing = "") {
  const asked = upload;
  const isFile = body instanceof Blob;
  say(doing);
  try {
    const content = isFile ? body : JSON.stringify({ image: upload.image, ...body });
    const response = await fetch(`/api/${route}`, { method: "POST", body: content });
    const reply = await response.json().catch(() => ({ error: response.statusText }));
    say(reply.error ?? "", !response.ok);
    return response.ok && (isFile || asked === upload) ? reply : null;
  } catch {
    say("The server does not answer.", true);
    return null;
  }
}

const sides = () => [upload.width, upload.height, upload.width, upload.height];
const inPixels = () => box && box.map((value, i) => value * sides()[i]);
const clamp = (value, low = 0, high = 1) => Math.min(high, Math.max(low, value));

function place(frame, [x0, y0, x1, y1]) {
  const percent = (value) => `${100 * value}%`;
  Object.assign(frame.style, { left: percent(x0), top: percent(y0), width: percent(x1 - x0), height: percent(y1 - y0) });
}

// One request at a time; changes made meanwhile are served by one more.
let captioning = false;
let stale = false;
async function caption() {
  const prefix = $("prefix").value.trim();
  const length = Math.max(Number($("length").value), prefix ? prefix.split(/\s+/).length + 1 : 1);
  $("words").textContent = length;
  stale = captioning;
  if (captioning) return;
  captioning = true;
  const reply = await post("caption", { boxes: box && [inPixels()], length, prefix, exact: true });
  captioning = false;
  if (reply) $("caption").textContent = reply.captions[0].caption;
  if (stale) caption();
}

function select(corners) {
  box = corners && corners[2] - corners[0] >= MIN_SIDE && corners[3] - corners[1] >= MIN_SIDE ? corners : null;
  $("box").hidden = !box;
  if (box) place($("box"), box);
  caption();
}

async function open(file) {
  const reply = file && (await post("images", file, "Reading the image…"));
  if (!reply) return;
  [upload, history] = [reply, []];
  $("photo").src = reply.preview;
  $("name").textContent = file.name;
  for (const id of ["regions", "described", "dialogue", "matches", "caption"]) $(id).replaceChildren();
  [$("empty").hidden, $("stage").hidden, $("controls").disabled] = [true, false, false];
  select(null);
}

$("file").onchange = (event) => open(event.target.files[0]);
document.onpaste = (event) => open(event.clipboardData.files[0]);
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  open(event.dataTransfer.files[0]);
};
$("length").oninput = $("prefix").oninput = caption;

$("stage").onpointerdown = (down) => {
  const frame = $("stage").getBoundingClientRect();
  const at = (event) => [clamp((event.clientX - frame.x) / frame.width), clamp((event.clientY - frame.y) / frame.height)];
  const [x, y] = at(down);
  const drag = (event) => {
    const [u, v] = at(event);
    select([Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)]);
  };
  $("stage").setPointerCapture(down.pointerId);
  $("stage").onpointermove = drag;
  $("stage").onpointerup = $("stage").onpointercancel = (event) => {
    $("stage").onpointermove = null;
    drag(event);
  };
};

$("stage").onkeydown = (event) => {
  if (event.key === "Escape") return select(null);
  const step = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key];
  if (!step) return;
  event.preventDefault();
  const [x0, y0, x1, y1] = box ?? [0.3, 0.3, 0.7, 0.7];
  const [dx, dy] = step.map((value) => value * KEY_STEP);
  if (event.shiftKey) return select([x0, y0, clamp(x1 + dx, x0 + KEY_STEP), clamp(y1 + dy, y0 + KEY_STEP)]);
  const [mx, my] = [clamp(dx, -x0, 1 - x1), clamp(dy, -y0, 1 - y1)];
  select([x0 + mx, y0 + my, x1 + mx, y1 + my]);
};

$("describe").onclick = async () => {
  const reply = await post("describe", {}, "Finding objects…");
  if (!reply) return;
  const longest = new Map(reply.captions.map((entry) => [String(entry.box), entry]));
  $("regions").replaceChildren();
  $("described").replaceChildren();
  [...longest.values()].forEach((entry, number) => {
    const corners = entry.box.map((value, i) => value / sides()[i]);
    const [frame, button] = [element("div", element("span", number + 1)), element("button", entry.caption)];
    const item = element("li", button);
    frame.style.color = item.style.color = COLOURS[number % COLOURS.length];
    button.onclick = () => select(corners);
    place(frame, corners);
    $("regions").append(frame);
    $("described").append(item);
  });
};

$("ask").onsubmit = async (event) => {
  event.preventDefault();
  const question = $("question").value;
  const reply = await post("ask", { question, history: history.slice(-20) }, "Asking…");
  if (!reply) return;
  history.push([question, reply.answer]);
  $("dialogue").append(element("p", question), element("p", reply.answer));
  $("question").value = "";
};

$("search").onsubmit = async (event) => {
  event.preventDefault();
  const reply = await post("similar", { box: inPixels(), appearance: $("different").checked ? -0.3 : 0 }, "Searching…");
  if (!reply) return;
  const cards = reply.matches.map((match) => {
    const picture = match.preview ? Object.assign(element("img"), { src: match.preview, alt: "" }) : "(file is gone)";
    return element("figure", picture, element("figcaption", `${match.score.toFixed(2)} ${match.name}`));
  });
  $("matches").replaceChildren(...cards);
};

const info = await (await fetch("/api/info")).json();
[$("ask").hidden, $("no-ask").hidden] = [!info.can_ask, info.can_ask];
[$("search").hidden, $("no-search").hidden] = [!info.can_search, info.can_search];
