// Finds the selectors that narrow what is suggested at a token of an unfinished query.
import { isOneOf, LABEL_CLAUSES, MATCH_OPERATORS, type Token } from './tokens';
import { KEYWORDS } from './words';

/** Each selector costs a request. */
const MOST_SELECTORS = 8;

function isMetricName(token: Token | undefined): token is Token {
  return (
    token?.kind === 'word' &&
    /^[a-z_:$[]/i.test(token.text) &&
    !/^\$\{?__/.test(token.text) &&
    !isOneOf(token, [...KEYWORDS, 'inf', 'nan']) &&
    !isOneOf(token.previous, ['offset', '@']) &&
    !isOneOf(token.next, ['(', 'by', 'without']) &&
    !isOneOf(token.parent, ['{', '[']) &&
    !isOneOf(token.parent?.previous, LABEL_CLAUSES)
  );
}

function isClosedString(token: Token | undefined): boolean {
  return token?.kind === 'string' && token.text.length > 1 && token.text.endsWith(token.text.charAt(0));
}

/** The selector whose braces are `braces`, without the matcher that holds `typed` and without unfinished ones. */
export function selectorOf(braces: Token, typed?: Token): string | undefined {
  const clauses: Token[][] = [[]];
  for (const token of braces.children) {
    if (token.text === ',') {
      clauses.push([]);
    } else {
      clauses.at(-1)?.push(token);
    }
  }
  const others = clauses.filter((clause) => typed === undefined || !clause.includes(typed));
  const quotedNames = others.filter((clause) => clause.length === 1 && isClosedString(clause[0]));
  const matchers = others.filter(
    (clause) => clause.length === 3 && isOneOf(clause[1], MATCH_OPERATORS) && isClosedString(clause[2]),
  );
  const texts = [...quotedNames, ...matchers].map((clause) => clause.map(({ text }) => text).join(''));
  const name = braces.previous !== typed && isMetricName(braces.previous) ? braces.previous.text : '';
  if (texts.length === 0) {
    return name || undefined;
  }
  // PromQL refuses a selector whose matchers all match the empty string.
  return `${name}{${[...texts, ...(name || quotedNames.length > 0 ? [] : ['__name__!=""'])].join(',')}}`;
}

/** The selectors among `tokens` and within their brackets. */
export function selectorsAmong(tokens: Token[]): string[] {
  const selectors = new Set<string>();
  const pending = [...tokens];
  for (const token of pending) {
    const bareName = isMetricName(token) && token.next?.text !== '{' ? token.text : undefined;
    const selector = token.text === '{' ? selectorOf(token) : bareName;
    if (selector !== undefined) {
      selectors.add(selector);
    }
    pending.push(...token.children);
  }
  return [...selectors].slice(0, MOST_SELECTORS);
}
