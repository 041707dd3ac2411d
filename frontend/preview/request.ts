// Sends the requests of the plugin and of the preview's pages to the preview server.
import type { BackendSrvRequest } from '@grafana/runtime';

/** Grafana's packages take a failure without a status for an empty answer. */
const NO_ANSWER = 502;

/** Shows on the page how many requests are in flight, so that a screenshot can wait for them. */
function countRequests(change: number): void {
  document.body.dataset.requests = String(Number(document.body.dataset.requests ?? 0) + change);
}

async function exchange({ url, method, headers, data }: BackendSrvRequest): Promise<{ status: number; data: unknown }> {
  let status, text;
  try {
    const body = data === undefined ? undefined : JSON.stringify(data);
    const response = await fetch(url, { method, headers: { ...headers, 'Content-Type': 'application/json' }, body });
    [status, text] = [response.status, await response.text()];
  } catch {
    return { status: NO_ANSWER, data: { message: "The preview's server can't be reached. Is it still running?" } };
  }
  try {
    return { status, data: JSON.parse(text) };
  } catch {
    const message = `The preview's server answered with status ${status}, and not in JSON: ${text.slice(0, 200)}`;
    return { status: NO_ANSWER, data: { message } };
  }
}

/** Grafana's `fetch`: JSON both ways, and a failure is the response itself. */
export async function request<T>(options: BackendSrvRequest): Promise<{ status: number; data: T }> {
  countRequests(1);
  const { status, data } = await exchange(options).finally(() => countRequests(-1));
  const answer = { status, data: data as T, config: options };
  return status < 300 ? answer : Promise.reject(answer);
}
