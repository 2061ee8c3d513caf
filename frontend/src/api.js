/** The reply, or an Error with the server's own words. A plain object is sent as JSON. */
export async function request(url, method = "GET", body = undefined) {
  const isJson = body?.constructor === Object;
  const options = isJson
    ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } }
    : { body };
  const reply = await fetch(url, { method, ...options }).catch(() => {
    throw new Error("netsharp is not answering. If it was stopped, start it again.");
  });
  if (reply.ok) return reply;
  const refusal = await reply
    .json()
    .catch(() => ({ detail: `the server failed with status ${reply.status}` }));
  throw new Error(refusal.detail);
}

export const ask = async (...parts) => (await request(...parts)).json();

export function formOf(files) {
  const form = new FormData();
  for (const file of files) form.append("file", file);
  return form;
}
