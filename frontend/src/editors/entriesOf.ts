// The editors list choices in records, so that a choice which the backend gains is a type error until it is described.

/** `Object.entries`, keeping the type of the keys. */
export function entriesOf<Key extends string, Value>(record: Record<Key, Value>): Array<[Key, Value]> {
  return Object.entries(record) as Array<[Key, Value]>;
}
