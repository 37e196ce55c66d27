// Writes the command line that repeats what the page shows.
import { lengths } from "./store.js";

/** Quotes a word for a POSIX shell, so that a file's name or a phrase stays text. */
function quoted(word) {
  return /^[\w./,=:-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

const option = (flag, value) => (value.startsWith("-") ? [`${flag}=${value}`] : [flag, value]);

function regionFlags({ point, box, mask }) {
  if (point) return ["--point", point.join()];
  if (mask) return ["--mask", "mask.json"];
  return box ? ["--box", box.join()] : [];
}

function words(state) {
  const { info, photo, region, found, attribute, repeats } = state;
  const file = photo.file.name.replace(/^-/, "./-");
  const subject = info.model ? [info.model, file] : [file];
  const detector = info.detector ? ["--detector", info.detector] : [];
  if (repeats === "found" && found) {
    return found.phrase ? ["find", ...subject, found.phrase.replace(/^-/, " -"), ...detector] : ["describe", ...subject, ...detector];
  }
  const caption = ["caption", ...subject, ...regionFlags(region), ...(region.point ? detector : [])];
  if (repeats === "attribute" && attribute) return [...caption, "--attribute", attribute.name];
  const prefix = state.prefix.trim();
  return [...caption, "--length", lengths().join(), "--exact", ...(prefix ? option("--prefix", prefix) : [])];
}

export const command = (state) => (state.photo ? ["flexrel", ...words(state).map(quoted)].join(" ") : "");
