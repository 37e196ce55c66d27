// Talks to the server. Every failure becomes an Error whose message can be shown as it is.

class Forgotten extends Error {} // the server no longer holds the image

async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    throw new Error("The server does not answer. Is flexrel serve still running?");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => ({ error: `The server failed, with status ${response.status}.` }));
  throw response.status === 404 ? new Forgotten(reply.error) : new Error(reply.error);
}

export async function info() {
  return (await request("/api/info")).json();
}

export async function sample(name) {
  return new File([await (await request(`/samples/${name}`)).blob()], name);
}

export async function upload(file) {
  return (await request("/api/images", { method: "POST", body: file })).json();
}

/** Asks about a photograph, and uploads it again if the server has been restarted or has let it go. */
export async function about(photo, route, body) {
  const send = () => request(`/api/${route}`, { method: "POST", body: JSON.stringify({ image: photo.image, ...body }) });
  try {
    return await (await send()).json();
  } catch (error) {
    if (!(error instanceof Forgotten)) throw error;
    await upload(photo.file);
    return (await send()).json();
  }
}
