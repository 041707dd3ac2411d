// Narrows a list box's options to what is typed, and finds the one that typed text stands for.
import type { ComboboxOption } from '@grafana/ui';
import { useCallback } from 'react';
import { matching, type Unlisted } from '../choices';
import { useLatest } from './useAnswer';

/** A function is called when the list is needed. It must not fail. */
export type Options<T extends string> = Array<ComboboxOption<T>> | (() => Promise<Array<ComboboxOption<T>>>);

/** `choose` gets the value that typed text stands for, or `undefined` if there is none. */
export function useOptions(
  options: Options<string>,
  unlisted: Unlisted,
  choose: (value: string | undefined, typed: string) => void,
) {
  const latest = useLatest({ options, choose });
  const search = useCallback(
    async (typed: string) => {
      const { options } = latest.current;
      return matching(Array.isArray(options) ? options : await options(), typed, unlisted);
    },
    [latest, unlisted],
  );
  const onTyped = (typed: string) => {
    // Where no list has to load, the choice is made before the click that ended the typing, such as on Run.
    if (Array.isArray(options) || unlisted === 'preferred') {
      choose(matching(Array.isArray(options) ? options : [], typed, unlisted)[0]?.value, typed);
    } else {
      void search(typed).then(([best]) => latest.current.choose(best?.value, typed));
    }
  };
  return { search, onTyped };
}
