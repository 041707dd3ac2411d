// Teaches the code editor PromQL's colours, brackets and words.
import type { Monaco } from '@grafana/ui';
import { REFERENCE } from '../references';
import { LABEL_CLAUSES } from './tokens';
import { AGGREGATIONS, KEYWORDS } from './words';

/** Languages are shared by the whole page, and Grafana's Prometheus data source registers `promql`. */
export const LANGUAGE = 'finelog-promql';

export function registerLanguage({ languages }: Monaco): void {
  if (languages.getLanguages().some(({ id }) => id === LANGUAGE)) {
    return;
  }
  languages.register({ id: LANGUAGE });
  const pairs = ['()', '[]', '{}', '""', "''", '``'].map((pair) => ({ open: pair.charAt(0), close: pair.charAt(1) }));
  languages.setLanguageConfiguration(LANGUAGE, {
    wordPattern: /[\w:$]+/g,
    comments: { lineComment: '#' },
    brackets: pairs.slice(0, 3).map(({ open, close }) => [open, close]),
    autoClosingPairs: pairs.map((pair) => ({ ...pair, notIn: ['string', 'comment'] })),
    surroundingPairs: pairs,
  });
  languages.setMonarchTokensProvider(LANGUAGE, {
    ignoreCase: true,
    keywords: KEYWORDS,
    aggregations: AGGREGATIONS,
    tokenizer: {
      root: [
        [new RegExp(`(?:${LABEL_CLAUSES.join('|')})\\s*(?=\\()`), 'keyword', '@labels'],
        [/\{/, '@brackets', '@labels'],
        { include: '@anywhere' },
        [/(?:\d|\.\d)[\w.]*/, 'number'],
        [/[a-z_]\w*(?=\s*\()/, { cases: { '@keywords': 'keyword', '@default': 'type' } }],
        [/[a-z_][\w:]*/, { cases: { '@keywords': 'keyword', '@aggregations': 'type', '@default': 'identifier' } }],
      ],
      labels: [[/[)}]/, '@brackets', '@pop'], { include: '@anywhere' }, [/\w+/, 'attribute.name']],
      anywhere: [
        [/#.*/, 'comment'],
        [REFERENCE, 'variable'],
        [/"(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?/, 'string'],
        [/`/, 'string', '@backticks'],
      ],
      backticks: [
        [/[^`]+/, 'string'],
        [/`/, 'string', '@pop'],
      ],
    },
  });
}
