// Turns the pointer and the keys on the photograph into regions, in its own pixels.
import { note, select, setDraft, state } from "./store.js";

const CLICK_REACH = 5; // in the screen's pixels: a shorter drag is a click
const BRUSH_RADIUS = 0.03; // of the photograph's longer side
const KEY_STEP = 0.02;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, low, high) => Math.min(high, Math.max(low, value));
const distance = ([x0, y0], [x1, y1]) => Math.hypot(x1 - x0, y1 - y0);
const brushRadius = () => BRUSH_RADIUS * Math.max(state.photo.width, state.photo.height);

/** The polygon that a round brush leaves between two points. */
function stroke(from, to) {
  const direction = Math.atan2(to[1] - from[1], to[0] - from[0]);
  const halfCircle = ([x, y], start) =>
    [0, 1, 2, 3, 4, 5, 6].flatMap((step) => {
      const angle = start + (step * Math.PI) / 6;
      return [x + brushRadius() * Math.cos(angle), y + brushRadius() * Math.sin(angle)];
    });
  const corners = [...halfCircle(to, direction - Math.PI / 2), ...halfCircle(from, direction + Math.PI / 2)];
  return corners.map((value) => Math.round(value * 10) / 10);
}

// Each tool takes the point at which a gesture began. It gives a function from the current point to the region so far.
const TOOLS = {
  box: ([x0, y0]) => ([x1, y1], hasMoved) => {
    const box = [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
    if (!hasMoved) return { point: [x0, y0] };
    return box[2] > box[0] && box[3] > box[1] ? { box } : null;
  },
  click: (start) => (_, hasMoved) => (hasMoved ? null : { point: start }),
  brush: (start) => {
    const mask = [...(state.region.mask ?? []), stroke(start, start)];
    let last = start;
    return (point) => {
      if (distance(last, point) > brushRadius() / 2) {
        mask.push(stroke(last, point));
        last = point;
      }
      return { mask };
    };
  },
};

function finish(region) {
  if (region?.mask?.length > state.info.limits.polygons) {
    note("image", "That is more than the brush can hold. Choose Whole picture, and paint again.", true);
    region = null;
  }
  if (region) select(region);
  else setDraft(null);
}

function followPointer(stage) {
  let gesture = null; // only one that began on the photograph counts

  function pointOf(event) {
    const frame = stage.getBoundingClientRect();
    const x = clamp((event.clientX - frame.x) / frame.width, 0, 1) * state.photo.width;
    const y = clamp((event.clientY - frame.y) / frame.height, 0, 1) * state.photo.height;
    return [Math.round(x), Math.round(y)];
  }

  const isInGesture = (event) => gesture?.pointerId === event.pointerId && gesture.photo === state.photo;

  function regionAt(event) {
    gesture.hasMoved ||= distance(gesture.start, [event.clientX, event.clientY]) > CLICK_REACH;
    return gesture.extend(pointOf(event), gesture.hasMoved);
  }

  stage.onpointerdown = (event) => {
    if (event.button !== 0 || event.ctrlKey || !event.isPrimary) return; // on a Mac, Ctrl-click opens the menu
    const start = [event.clientX, event.clientY];
    gesture = { pointerId: event.pointerId, photo: state.photo, start, extend: TOOLS[state.tool](pointOf(event)) };
    stage.setPointerCapture(event.pointerId);
  };
  stage.onpointermove = (event) => isInGesture(event) && setDraft(regionAt(event));
  stage.onpointerup = (event) => {
    if (!isInGesture(event)) return;
    const region = regionAt(event);
    gesture = null;
    finish(region);
  };
  stage.onpointercancel = () => {
    gesture = null;
    setDraft(null);
  };
}

function followKeys(stage) {
  stage.onkeydown = (event) => {
    if (event.key === "Escape") return select({});
    if (!ARROWS[event.key]) return;
    event.preventDefault();
    const { width, height } = state.photo;
    const [x0, y0, x1, y1] = state.region.box ?? [0.3 * width, 0.3 * height, 0.7 * width, 0.7 * height];
    const [dx, dy] = ARROWS[event.key].map((sign, axis) => sign * Math.max(1, KEY_STEP * [width, height][axis]));
    const [right, down] = [clamp(dx, -x0, width - x1), clamp(dy, -y0, height - y1)];
    const moved = [x0 + right, y0 + down, x1 + right, y1 + down];
    const resized = [x0, y0, clamp(x1 + dx, x0 + 2, width), clamp(y1 + dy, y0 + 2, height)];
    select({ box: (event.shiftKey ? resized : moved).map(Math.round) });
  };
}

export function follow(stage) {
  followPointer(stage);
  followKeys(stage);
}
