// Changes a filter's operator without losing any of its values.
import { toPattern } from './interpolation';
import { type Filter, takesList, takesPattern, valuesOf } from './query';

/** The texts of a pattern that only lists texts, as `a|b\.c` does. */
function alternativesOf(pattern: string): string[] | undefined {
  const texts = (pattern.match(/(?:\\.|[^|\\])+/gs) ?? []).map((text) => text.replace(/\\(.)/gs, '$1'));
  return texts.length > 0 && texts.map(toPattern).join('|') === pattern ? texts : undefined;
}

/** `undefined` if the filter has several values and the operator takes only one. */
export function withOperator(filter: Filter, operator: string): Filter | undefined {
  const { key } = filter;
  const values = valuesOf(filter);
  const [value] = values;
  if (takesList(operator)) {
    return { key, operator, values: (takesPattern(filter.operator) && value && alternativesOf(value)) || values };
  }
  if (takesPattern(operator) && takesList(filter.operator) && value !== undefined) {
    return { key, operator, value: values.map(toPattern).join('|') };
  }
  // A single text stays as it is: it may be a regex that was typed before its operator was chosen.
  return values.length > 1 ? undefined : { key, operator, value };
}
