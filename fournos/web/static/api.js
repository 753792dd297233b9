// Requests to `fournos ui`, with the token from the address that it printed.

const address = new URL(location);
let offered = address.searchParams.get("token");
address.searchParams.delete("token");
history.replaceState(null, "", address);

/** The server has answered, and said no. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function request(path, options = {}) {
  const token = offered ?? localStorage.getItem("token");
  const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
  const response = await fetch(`/api${path}`, { ...options, headers });
  // Kept for the other tabs of this port, but only once it has worked: any site can link here with a wrong one.
  if (offered && response.status !== 401) localStorage.setItem("token", token);
  offered = null;
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}
