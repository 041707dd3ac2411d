// Puts dashboard variables into PromQL. In a string, a value is escaped to suit the operator before the string.
import { ALL, takesPattern } from '../query';
import { escapeInPattern, mapReferences, REFERENCE, type Replace, resolve, type Resolved } from '../references';
import { argumentOf, escapeInString, isInLabelList, matchOperatorOf, type Token, tokenize } from './tokens';

/** The backend expands these, so that a panel and an alert rule get the same answer. */
export const MACROS = {
  $__rate_interval: 'A window that suits rate and increase, given the step and the time between scrapes',
  $__interval: 'The step',
  $__range: 'The length of the time range',
  $__rate_interval_ms: '$__rate_interval in milliseconds',
  $__interval_ms: 'The step in milliseconds',
  $__range_s: 'The length of the time range in seconds',
  $__range_ms: 'The length of the time range in milliseconds',
};

/** A person writes the values of these types of variable, so a single value can be meant as a regex. */
const WRITTEN_TYPES = ['textbox', 'constant', 'custom'];

const PATTERN_OPERATORS: Record<string, string> = { '=': '=~', '!=': '!~' };

/** Macros are not variables, and neither are the groups of `label_replace`, such as `$1`. */
function isVariable(reference: string): boolean {
  const plain = reference.replace(/^\$\{(\w+)\}$/, '$$$1');
  return !(plain in MACROS) && !/^\$\d+$/.test(plain);
}

function isAll({ values }: Resolved): boolean {
  return values[0] === ALL;
}

function alternatives(values: string[]): string {
  const pattern = values.map(escapeInPattern).join('|');
  return values.length === 1 ? pattern : `(${pattern})`;
}

/** Outside a string a value is code, such as a metric's name, a duration or a number. */
function interpolateWord(word: Token, replace: Replace): string {
  return mapReferences(word.text, (reference) => {
    if (!isVariable(reference)) {
      return reference;
    }
    const { values } = resolve(reference, replace);
    return values.length === 1 || isInLabelList(word) ? values.join(', ') : alternatives(values);
  });
}

/** How a string is read: as text, as a regex, or as the replacement of `label_replace`, where `$` is special. */
type Reading = 'text' | 'pattern' | 'replacement';

function readingOf(string: Token): Reading {
  const call = argumentOf(string);
  if (call?.name === 'label_replace') {
    return call.index === 2 ? 'replacement' : call.index === 4 ? 'pattern' : 'text';
  }
  return takesPattern(matchOperatorOf(string)?.text ?? '') ? 'pattern' : 'text';
}

/** What the string has to hold in the variable's place, before the string's own escapes are added. */
function valueIn(reading: Reading, { values, multi, type = '' }: Resolved): string {
  if (reading === 'pattern') {
    return !multi && WRITTEN_TYPES.includes(type) ? values.join('') : alternatives(values);
  }
  const text = values.join(', ');
  return reading === 'replacement' ? text.split('$').join('$$') : text;
}

/** The regex that matches `written`. Both are as they stand in a string, with its escapes. */
function writtenAsPattern(written: string): string {
  return written.replace(/\\?[^]/g, (character) => {
    const meant = character === '\\\\' ? '\\' : character;
    return meant.length === 1 && escapeInPattern(meant) !== meant ? `\\\\${character}` : character;
  });
}

/** The new text of `string`, and of its operator if that has to change. */
function interpolateString(string: Token, replace: Replace): Array<[Token, string]> {
  const parts = string.text
    .slice(1)
    .split(REFERENCE)
    .map((text, index) => ({
      text,
      variable: index % 2 === 1 && isVariable(text) ? resolve(text, replace) : undefined,
    }));
  if (parts.every(({ variable }) => variable === undefined)) {
    return [];
  }
  // `job="$job"` selects each of several values, as a label filter does, and that takes a regex.
  const operator = matchOperatorOf(string);
  const hasSeveral = parts.some(({ variable }) => variable && (variable.values.length > 1 || isAll(variable)));
  const newOperator = hasSeveral ? PATTERN_OPERATORS[operator?.text ?? ''] : undefined;
  const reading = newOperator ? 'pattern' : readingOf(string);

  // Backticks can't hold every value, so they become double quotes.
  const isRaw = string.text.startsWith('`');
  const quote = isRaw ? '"' : string.text.charAt(0);
  const asWritten = (text: string) => (isRaw ? escapeInString(text, quote).replace(/`$/, quote) : text);
  // The backend would take `$__range` in a value for a macro.
  const asValue = (text: string) => escapeInString(text, quote).replace(/\$(?=\{?__)/g, '\\x24');

  const texts = parts.map(({ text, variable }) => {
    if (variable === undefined) {
      return newOperator ? writtenAsPattern(asWritten(text)) : asWritten(text);
    }
    if (isAll(variable) && reading === 'pattern') {
      return '.*';
    }
    if (variable.verbatim) {
      const formatted = variable.values.join('');
      return text.endsWith(':regex}') ? asValue(formatted) : asWritten(formatted);
    }
    return asValue(newOperator ? alternatives(variable.values) : valueIn(reading, variable));
  });
  const rewritten: [Token, string] = [string, quote + texts.join('')];
  return operator && newOperator ? [[operator, newOperator], rewritten] : [rewritten];
}

export function interpolatePromql(promql: string, replace: Replace): string {
  const rewritten = tokenize(promql).flatMap((token): Array<[Token, string]> => {
    if (token.kind === 'word') {
      return [[token, interpolateWord(token, replace)]];
    }
    return token.kind === 'string' ? interpolateString(token, replace) : [];
  });
  let [result, copied] = ['', 0];
  for (const [{ start, text }, replacement] of rewritten) {
    result += promql.slice(copied, start) + replacement;
    copied = start + text.length;
  }
  return result + promql.slice(copied);
}
