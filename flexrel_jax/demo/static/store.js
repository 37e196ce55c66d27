// Owns the page's state and all its requests. The controls call these functions, and the view draws the state.
import * as server from "./server.js";

const SHORT_LENGTHS = [1, 2, 4];
const DIFFERENT_LOOK = -0.3;
const FOUND_SHOWN = 3;
const FIRST_SAMPLE = { name: "coffee.jpg", box: [170, 15, 412, 305] };

export const state = {
  info: null,
  photo: null, // {file, isSample, image, width, height, preview}
  tool: "box",
  region: {}, // in pixels: {box}, {mask} as polygons, or {point} with the box that it picked; {} is the whole picture
  draft: null, // a region that is still being drawn
  longest: 8,
  prefix: "",
  captions: null,
  attribute: null, // {name, caption}
  found: null, // {phrase, captions}; no phrase is everything
  dialogue: [], // {question, answer, error}
  matches: null,
  repeats: "captions", // the result whose command is shown
  notes: {}, // by result: {text, isError}
};

let draw = () => {};
export function onChange(listener) {
  draw = listener;
}

function change(fields) {
  Object.assign(state, fields);
  draw(state);
}

export function note(result, text, isError = false) {
  change({ notes: { ...state.notes, [result]: { text, isError } } });
}

const turns = {}; // by result: the number of its latest request
const running = {}; // by result: the last request that is under way or waiting

function forget(...results) {
  const notes = { ...state.notes };
  for (const result of results) {
    turns[result] = (turns[result] ?? 0) + 1;
    delete notes[result];
  }
  change({ notes });
}

/** Makes the request for one result, and applies the changes that it gives, unless a later request has replaced it. */
async function latest(result, doing, work, { waits = true } = {}) {
  forget(result);
  note(result, doing);
  const turn = turns[result];
  const earlier = waits && running[result];
  running[result] = (async () => {
    await earlier; // so that a slider sends one request at a time
    if (turn !== turns[result]) return false;
    try {
      const changes = await work();
      if (turn !== turns[result]) return false;
      note(result, "");
      change(changes);
      return true;
    } catch (error) {
      if (turn === turns[result]) note(result, error.message, true);
      return false;
    }
  })();
  return running[result];
}

export async function start() {
  if (await latest("image", "Starting…", async () => ({ info: await server.info() }))) {
    if (!state.photo && turns.image === 1) openSample(FIRST_SAMPLE.name, { box: FIRST_SAMPLE.box });
  }
}

export const openSample = (name, region) => open(() => server.sample(name), true, region);
export const openFile = (file) => file && open(async () => file, false);

async function open(getFile, isSample, region = {}) {
  async function read() {
    const info = state.info ?? (await server.info());
    const file = await getFile();
    if (file.size > info.limits.upload_bytes) {
      throw new Error(`${file.name} is over the limit of ${info.limits.upload_bytes / 1e6} MB.`);
    }
    const photo = { ...(await server.upload(file)), file, isSample };
    return { info, photo, found: null, dialogue: [] };
  }
  if (await latest("image", "Reading the photograph…", read, { waits: false })) {
    forget("found");
    select(region);
  }
}

export const setTool = (tool) => change({ tool });
export const setDraft = (draft) => change({ draft });

export function select(region) {
  forget("attribute", "matches");
  change({ region, draft: null, attribute: null, matches: null });
  caption();
}

export function setOptions(options) {
  change(options);
  caption();
}

/** The lengths to write. A length counts the prefix's words too. */
export function lengths() {
  const words = state.prefix.split(/\s+/).filter(Boolean).length;
  return [...SHORT_LENGTHS, state.longest].map((length) => length + words);
}

function regionInRequest() {
  const { point, box, mask } = state.region;
  return point ? { point } : { mask, boxes: box && [box] };
}

function caption() {
  const { photo, region, prefix } = state;
  const body = { ...regionInRequest(), length: lengths(), prefix: prefix.trim(), exact: true };
  change({ captions: null, repeats: "captions" });
  latest("captions", region.point && !region.box ? "Looking for what is there…" : "Writing…", async () => {
    const { captions } = await server.about(photo, "caption", body);
    return { captions, region: region.point ? { ...region, box: captions[0].box } : region };
  });
}

export function askAttribute(name) {
  const { photo } = state;
  const body = { ...regionInRequest(), attribute: name };
  change({ attribute: { name }, repeats: "attribute" });
  latest("attribute", "Writing…", async () => {
    const { captions } = await server.about(photo, "caption", body);
    return { attribute: { name, caption: captions[0].caption } };
  });
}

export async function find(phrase) {
  const { photo } = state;
  change({ found: null });
  const isShown = await latest("found", "Looking…", async () => {
    const { captions } = await server.about(photo, "find", { text: phrase });
    if (!captions.length) throw new Error("The detector found nothing in this photograph.");
    return { found: { phrase, captions: captions.slice(0, FOUND_SHOWN) } };
  });
  if (isShown) {
    select({ box: state.found.captions[0].box });
    change({ repeats: "found" });
  }
}

export function describe() {
  const { photo } = state;
  change({ found: null });
  latest("found", "Looking…", async () => {
    const { captions } = await server.about(photo, "describe", {});
    const longestOfEachBox = new Map(captions.map((entry) => [String(entry.box), entry]));
    return { found: { captions: [...longestOfEachBox.values()] }, repeats: "found" };
  });
}

let lastQuestion = Promise.resolve();

/** Questions are sent in turn, since each needs the answers before it. */
export function ask(question) {
  const { photo, dialogue } = state;
  const entry = { question };
  dialogue.push(entry);
  change({});
  lastQuestion = lastQuestion.then(async () => {
    if (dialogue !== state.dialogue) return; // another photograph has been opened
    const history = dialogue.filter(({ answer }) => answer).map((earlier) => [earlier.question, earlier.answer.slice(0, 2000)]);
    try {
      entry.answer = (await server.about(photo, "ask", { question, history: history.slice(-20) })).answer;
    } catch (error) {
      entry.error = error.message;
    }
    change({});
  });
}

export function searchSimilar(prefersAnotherLook) {
  const { photo, region } = state;
  const body = { box: region.box, mask: region.mask, appearance: prefersAnotherLook ? DIFFERENT_LOOK : 0 };
  change({ matches: null });
  latest("matches", "Searching…", () => server.about(photo, "similar", body));
}
