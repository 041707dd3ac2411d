// Splits PromQL into tokens and nests them by their brackets. The text may be unfinished, and may hold variables.
import { REFERENCE } from '../references';

export interface Token {
  /** A word is a name, a number, a duration or a variable, or several of them with no space between. */
  kind: 'word' | 'string' | 'comment' | 'symbol';
  /** The text as written. A string may lack its closing quote. */
  text: string;
  start: number;
  /** The tokens on either side, within the same brackets and leaving out comments. */
  previous?: Token;
  next?: Token;
  /** The opening bracket that this token stands within. */
  parent?: Token;
  /** What an opening bracket holds. Closing brackets are not tokens, so a bracket stands for its whole group. */
  children: Token[];
}

export const MATCH_OPERATORS = ['=', '!=', '=~', '!~'];

/** The keywords that are followed by a list of labels. */
export const LABEL_CLAUSES = ['by', 'without', 'on', 'ignoring', 'group_left', 'group_right'];

const TOKEN = new RegExp(
  [
    /(?<comment>#.*)/.source,
    /(?<string>"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|`[^`]*`?)/.source,
    `(?<word>(?:${REFERENCE.source}|[\\w:.$])+)`,
    /[=!]~|[=!<>]=|\S/.source,
  ].join('|'),
  'g',
);

/** Every token of `promql`, in the order of the text. */
export function tokenize(promql: string): Token[] {
  const tokens: Token[] = [];
  const outermost: Token[] = [];
  let parent: Token | undefined;
  for (const { 0: text, index: start, groups } of promql.matchAll(TOKEN)) {
    if ([')', ']', '}'].includes(text)) {
      parent = parent?.parent;
      continue;
    }
    const kind = (['comment', 'string', 'word'] as const).find((name) => groups?.[name] !== undefined) ?? 'symbol';
    const token: Token = { kind, text, start, parent, children: [] };
    tokens.push(token);
    if (kind !== 'comment') {
      const siblings = parent?.children ?? outermost;
      token.previous = siblings.at(-1);
      if (token.previous) {
        token.previous.next = token;
      }
      siblings.push(token);
    }
    if (['(', '[', '{'].includes(text)) {
      parent = token;
    }
  }
  return tokens;
}

/** Whether `token` is one of `texts`. PromQL's keywords can be written in any case. */
export function isOneOf(token: Token | undefined, texts: string[]): boolean {
  return token !== undefined && texts.includes(token.text.toLowerCase());
}

/** The operator of the label matcher whose value is `token`, if it is one. */
export function matchOperatorOf({ parent, previous }: Token): Token | undefined {
  return parent?.text === '{' && isOneOf(previous, MATCH_OPERATORS) ? previous : undefined;
}

export function isInLabelList({ parent }: Token): boolean {
  return parent?.text === '(' && isOneOf(parent.previous, LABEL_CLAUSES);
}

/** The function that `token` is an argument of, and the argument's position from 0. */
export function argumentOf({ parent, start }: Token): { name: string; index: number } | undefined {
  if (parent?.text !== '(' || parent.previous?.kind !== 'word') {
    return undefined;
  }
  const commas = parent.children.filter((other) => other.text === ',' && other.start < start);
  return { name: parent.previous.text, index: commas.length };
}

/** `text` as it is written between two of `quote`. A string in backticks has no escapes. */
export function escapeInString(text: string, quote: string): string {
  if (quote === '`') {
    return text;
  }
  return text.replaceAll('\\', '\\\\').replaceAll(quote, `\\${quote}`).replaceAll('\n', '\\n').replaceAll('\r', '\\r');
}
