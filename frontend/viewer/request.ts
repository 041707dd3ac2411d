// Sends the requests of the plugin and of the viewer's pages to `serve`.
import type { BackendSrvRequest } from '@grafana/runtime';
import { defer, finalize, from, type Observable } from 'rxjs';

interface Answer<T> {
  status: number;
  data: T;
}

/** Grafana's packages take a failure without a status for an empty answer. */
const NO_ANSWER = 502;

/** Shows on the page how many requests are in flight, so that a screenshot can wait for them. */
function countRequests(change: number): void {
  document.body.dataset.requests = String(Number(document.body.dataset.requests ?? 0) + change);
}

async function exchange(
  { url, method, headers, data }: BackendSrvRequest,
  signal?: AbortSignal,
): Promise<{ status: number; data: unknown }> {
  let status, text;
  try {
    const body = data === undefined ? undefined : JSON.stringify(data);
    // Unlike the page's own address, its origin holds no password, which `fetch` would refuse.
    const response = await fetch(new URL(url, `${location.origin}/`), {
      method,
      headers: { ...headers, 'Content-Type': 'application/json' },
      body,
      signal,
    });
    [status, text] = [response.status, await response.text()];
  } catch {
    return { status: NO_ANSWER, data: { message: "The server can't be reached. Is `serve` still running?" } };
  }
  try {
    const answer = JSON.parse(text);
    // A request that the server refuses outright is answered as Prometheus would, with the reason in `error`.
    return { status, data: answer?.status === 'error' ? { message: answer.error } : answer };
  } catch {
    const message = `The server answered with status ${status}, and not in JSON: ${text.slice(0, 200)}`;
    return { status: NO_ANSWER, data: { message } };
  }
}

/** JSON both ways. As in Grafana, a failure is the response itself. */
export async function request<T>(options: BackendSrvRequest, signal?: AbortSignal): Promise<Answer<T>> {
  countRequests(1);
  const { status, data } = await exchange(options, signal).finally(() => countRequests(-1));
  const answer = { status, data: data as T, config: options };
  return status < 300 ? answer : Promise.reject(answer);
}

/** Grafana's `fetch`. A panel that no longer wants its answer unsubscribes, and the server then stops the query. */
export function observeRequest<T>(options: BackendSrvRequest): Observable<Answer<T>> {
  return defer(() => {
    const abort = new AbortController();
    return from(request<T>(options, abort.signal)).pipe(finalize(() => abort.abort()));
  });
}
