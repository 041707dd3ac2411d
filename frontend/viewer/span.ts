// Asks when the source's samples begin and end.
import { messageOf } from '../src/resources';
import type { Span } from './openingRange';
import { request } from './request';

/** It is not asked if the address gives the range. `problem` says why the source could not tell. */
export async function findSpan(): Promise<{ span?: Span; problem?: string }> {
  const search = new URLSearchParams(location.search);
  if (search.has('from') || search.has('to') || search.has('panes')) {
    return {};
  }
  try {
    return { span: (await request<Span | null>({ url: '/api/viewer/span' })).data ?? undefined };
  } catch (error) {
    return { problem: messageOf(error) };
  }
}
