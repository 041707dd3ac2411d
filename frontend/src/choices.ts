// Decides which options a text that is typed into a list box leaves, and in what order. Enter takes the first.
import type { ComboboxOption } from '@grafana/ui';

/**
 * What becomes of typed text that is not an option. It is `refused` where the options are all there is, a `fallback`
 * where it is more likely part of a listed name, and `preferred` where `1` must not turn into `10`.
 */
export type Unlisted = 'refused' | 'fallback' | 'preferred';

/** A missing label equals the empty string, which would otherwise look like no choice at all. */
export function option<T extends string>(value: T): ComboboxOption<T> {
  return { value, label: value === '' ? '(none)' : value };
}

/** The options that hold every typed word: first the text itself, then those that begin with it, then the others. */
export function matching(options: ComboboxOption[], typed: string, unlisted: Unlisted): ComboboxOption[] {
  const search = typed.trim().toLowerCase();
  if (search === '') {
    return options;
  }
  const text = unlisted === 'preferred' ? typed : typed.trim();
  const nameOf = ({ label, value }: ComboboxOption) => (label ?? value).toLowerCase();
  const ranks = [
    (choice: ComboboxOption) => choice.value === text,
    (choice: ComboboxOption) => nameOf(choice) === search,
    (choice: ComboboxOption) => nameOf(choice).startsWith(search),
    (choice: ComboboxOption) => search.split(/\s+/).every((word) => nameOf(choice).includes(word)),
  ];
  const matches = [...new Set(ranks.flatMap((holds) => options.filter(holds)))];
  if (unlisted === 'refused' || matches[0]?.value === text) {
    return matches;
  }
  const own = { ...option(text), description: 'Use custom value' };
  return unlisted === 'preferred' ? [own, ...matches] : [...matches, own];
}
