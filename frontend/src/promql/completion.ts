// Chooses what the PromQL editor suggests at the cursor.
import { takesPattern } from '../query';
import { escapeInPattern } from '../references';
import type { PromqlFunction, PromqlMetric } from '../resources';
import type { Completion, Suggestion } from '../suggestions';
import { MACROS } from './interpolation';
import { selectorOf, selectorsAmong } from './selectors';
import {
  argumentOf,
  escapeInString,
  isInLabelList,
  isOneOf,
  LABEL_CLAUSES,
  matchOperatorOf,
  type Token,
  tokenize,
} from './tokens';
import { AGGREGATIONS, BINARY_OPERATORS, COMPARISONS, VARIABLE_FUNCTIONS, WORD_OPERATORS } from './words';

/** Each `match` is a selector as it was typed, variables included. */
export interface Vocabulary {
  functions: () => Promise<PromqlFunction[]>;
  metrics: (match?: string) => Promise<PromqlMetric[]>;
  labels: (match?: string) => Promise<string[]>;
  labelValues: (key: string, match?: string) => Promise<string[]>;
  variables: string[];
  /** Whether the query is a variable's, which can also be `label_values(…)` and the like. */
  forVariable: boolean;
}

/** Put at the cursor, this letter joins the token that is being typed, or becomes the token that will be. */
const CURSOR = 'x';

const DURATIONS = ['1m', '5m', '15m', '1h', '1d'];
const DURATION_MACROS = ['$__rate_interval', '$__interval', '$__range'];
const MATCHES = { '=': 'Equals', '!=': 'Does not equal', '=~': 'Matches regex', '!~': 'Does not match regex' };

function suggest(kind: Suggestion['kind'], labels: string[]): Suggestion[] {
  return labels.map((label) => ({ label, kind }));
}

function macros(areDurations: boolean): Suggestion[] {
  return Object.entries(MACROS)
    .filter(([label]) => DURATION_MACROS.includes(label) === areDurations)
    .map(([label, documentation]) => ({ label, kind: 'Constant', documentation }));
}

function quoteOf(typed: Token): string | undefined {
  return typed.kind === 'string' ? typed.text.charAt(0) : undefined;
}

/** `text` as a string, or as the inside of the string that is being typed. */
function asString(text: string, typed: Token): string {
  const quote = quoteOf(typed);
  return quote ? escapeInString(text, quote) : `"${escapeInString(text, '"')}"`;
}

/** The labels of the series that any of `selectors` selects, or of all series if there is none. */
async function labels(typed: Token, selectors: string[], vocabulary: Vocabulary): Promise<Suggestion[]> {
  const lists = await Promise.all(
    selectors.length > 0 ? selectors.map((selector) => vocabulary.labels(selector)) : [vocabulary.labels()],
  );
  const listed = isInLabelList(typed) ? (typed.parent?.children ?? []).map(({ text }) => text) : [];
  return [...new Set(lists.flat())]
    .filter((label) => label !== '__name__' && !listed.includes(label))
    .map((label) => ({
      label,
      kind: 'Field',
      insertText: /^[a-z_]\w*$/i.test(label) ? label : asString(label, typed),
    }));
}

async function inBraces(typed: Token, braces: Token, vocabulary: Vocabulary): Promise<Suggestion[]> {
  const match = selectorOf(braces, typed);
  const operator = matchOperatorOf(typed);
  if (operator?.previous) {
    const { kind, text } = operator.previous;
    const values = await vocabulary.labelValues(kind === 'string' ? text.slice(1, -1) : text, match);
    const insertion = (value: string) => asString(takesPattern(operator.text) ? escapeInPattern(value) : value, typed);
    return [
      ...values.map((label): Suggestion => ({ label, kind: 'Value', insertText: insertion(label) })),
      ...vocabulary.variables.map((label): Suggestion => ({
        label,
        kind: 'Variable',
        insertText: asString(label, typed),
      })),
    ];
  }
  if (typed.previous === undefined || typed.previous.text === ',') {
    return labels(typed, match ? [match] : [], vocabulary);
  }
  const followsLabel = typed.previous.kind !== 'symbol' && !matchOperatorOf(typed.previous);
  return followsLabel ? Object.entries(MATCHES).map(([label, detail]) => ({ label, kind: 'Operator', detail })) : [];
}

/** The expressions whose labels are meant by the list that opens with `list`. */
function subjectOf(list: Token, tokens: Token[]): Token[] {
  if (!isOneOf(list.previous, ['by', 'without'])) {
    return tokens.filter(({ parent }) => parent === list.parent);
  }
  // An aggregation's clause can stand before its argument or after it.
  return [list.previous?.previous, list.next].filter((token): token is Token => token?.text === '(');
}

function takesLabel(typed: Token): boolean {
  const { name, index = 0 } = argumentOf(typed) ?? {};
  return typed.kind === 'string'
    ? (name === 'label_replace' && index === 3) || (name === 'label_join' && index >= 3)
    : name === 'label_values' && index === 1;
}

async function operands(typed: Token, vocabulary: Vocabulary): Promise<Suggestion[]> {
  const match = typed.next?.text === '{' ? selectorOf(typed.next, typed) : undefined;
  const takesSelector = isOneOf(typed.parent?.previous, ['label_values', 'label_names', 'metrics']);
  const [metrics, functions] = await Promise.all([
    vocabulary.metrics(match),
    takesSelector ? [] : vocabulary.functions(),
  ]);
  return [
    ...metrics.map(({ name, type, help }): Suggestion => ({
      label: name,
      kind: 'Struct',
      insertText: /^[a-z_:][\w:]*$/i.test(name) ? name : `{${asString(name, typed)}}`,
      detail: type,
      documentation: help || undefined,
    })),
    ...functions.map(({ name, signature }): Suggestion => ({ label: name, kind: 'Function', detail: signature })),
    ...suggest('Variable', vocabulary.variables),
    ...(takesSelector ? [] : macros(false)),
  ];
}

/** The keywords that can stand between `previous` and an operand, or nothing if no operand can follow `previous`. */
function modifiersAfter(previous: Token | undefined): string[] | undefined {
  const clause = previous?.text === '(' ? previous.previous : undefined;
  if (isOneOf(previous, [...BINARY_OPERATORS, 'bool'])) {
    return [...(isOneOf(previous, COMPARISONS) ? ['bool'] : []), 'on', 'ignoring'];
  }
  if (isOneOf(clause, ['on', 'ignoring'])) {
    return ['group_left', 'group_right'];
  }
  const followsGroup = isOneOf(clause ?? previous, ['group_left', 'group_right']);
  return previous === undefined || previous.text === ',' || followsGroup ? [] : undefined;
}

function keywordsAfter(previous: Token | undefined): string[] {
  if (isOneOf(previous, AGGREGATIONS)) {
    return ['by', 'without'];
  }
  if (previous?.text === '(') {
    return [...(isOneOf(previous.previous, AGGREGATIONS) ? ['by', 'without'] : []), ...WORD_OPERATORS];
  }
  return isOneOf(previous, LABEL_CLAUSES) ? [] : ['offset', ...WORD_OPERATORS];
}

async function suggestionsFor(typed: Token, tokens: Token[], vocabulary: Vocabulary): Promise<Suggestion[]> {
  const { parent, previous } = typed;
  const variables = suggest('Variable', vocabulary.variables);
  if (parent?.text === '{') {
    return inBraces(typed, parent, vocabulary);
  }
  if (parent && isInLabelList(typed)) {
    return [...(await labels(typed, selectorsAmong(subjectOf(parent, tokens)), vocabulary)), ...variables];
  }
  if (parent && takesLabel(typed)) {
    return labels(typed, selectorsAmong(parent.children.filter((token) => token !== typed)), vocabulary);
  }
  if (typed.kind === 'string') {
    return [];
  }
  if (parent?.text === '[' || isOneOf(previous, ['offset'])) {
    return [...macros(true), ...suggest('Constant', DURATIONS), ...variables];
  }
  if (/^[\d.]/.test(typed.text)) {
    return [];
  }
  if (previous?.text === '@') {
    return suggest('Function', ['start()', 'end()']);
  }
  if (vocabulary.forVariable && !parent && !previous) {
    return Object.entries(VARIABLE_FUNCTIONS).map(([label, detail]) => ({ label, kind: 'Function', detail }));
  }
  const modifiers = modifiersAfter(previous);
  if (modifiers === undefined) {
    return suggest('Keyword', keywordsAfter(previous));
  }
  const startsLabelValues = isOneOf(parent?.previous, ['label_values']) && !previous;
  const lists = await Promise.all([
    operands(typed, vocabulary),
    startsLabelValues ? labels(typed, [], vocabulary) : [],
  ]);
  return [...suggest('Keyword', modifiers), ...lists.flat()];
}

/** What has been typed of `token`: of a regex its last alternative, and of a subquery's brackets their last duration. */
function wordOf(token: Token, offset: number): string {
  const typed = token.text.slice(token.kind === 'string' ? 1 : 0, offset - token.start);
  if (token.kind === 'string' && takesPattern(matchOperatorOf(token)?.text ?? '')) {
    return typed.split(/(?<!\\)[(|]/).at(-1) ?? '';
  }
  return token.parent?.text === '[' ? typed.slice(typed.lastIndexOf(':') + 1) : typed;
}

export async function complete(promql: string, offset: number, vocabulary: Vocabulary): Promise<Completion> {
  const tokens = tokenize(promql.slice(0, offset) + CURSOR + promql.slice(offset));
  const typed = tokens.findLast(({ start }) => start <= offset);
  if (typed === undefined || typed.kind === 'comment') {
    return { word: '', suggestions: [] };
  }
  const word = wordOf(typed, offset);
  return { word, suggestions: word.includes('\n') ? [] : await suggestionsFor(typed, tokens, vocabulary) };
}
