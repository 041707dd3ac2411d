// The PromQL text box, with suggestions that are loaded as they are needed.
import React, { useState } from 'react';
import { complete, type Vocabulary } from '../promql/completion';
import { LANGUAGE, registerLanguage } from '../promql/language';
import type { Query } from '../query';
import { messageOf } from '../resources';
import { CodeBox, type Language } from './CodeBox';
import type { EditorContext } from './context';
import { Note } from './layout';

const PROMQL: Language = {
  id: LANGUAGE,
  register: registerLanguage,
  triggers: [...'({[,=~|"\'`$'],
  fewestLines: 3,
  wrapsLines: true,
};

interface Props {
  context: EditorContext;
  query: Query;
  forVariable: boolean;
  onCommit: (expr: string, run: boolean) => void;
}

export function PromqlCode({ context, query, forVariable, onCommit }: Props) {
  const { datasource } = context;
  const { resources } = datasource;
  const [failure, setFailure] = useState<string>();

  const completeAt = async (text: string, offset: number) => {
    let problem: string | undefined;
    // A list that fails leaves the other suggestions.
    const orNone = <T,>(list: Promise<T[]>) =>
      list.catch((error: unknown) => {
        problem = messageOf(error);
        return [];
      });
    const scope = (match?: string) => context.scope({ filters: query.filters, match });
    const vocabulary: Vocabulary = {
      functions: () => orNone(resources.promqlFunctions(scope())),
      metrics: (match) => orNone(resources.promqlMetrics(scope(match))),
      labels: (match) => orNone(resources.promqlLabels(scope(match))),
      labelValues: (key, match) => orNone(resources.promqlLabelValues(key, scope(match))),
      variables: datasource.variableNames(),
      forVariable,
    };
    const completion = await complete(text, offset, vocabulary);
    setFailure(problem);
    return completion;
  };

  return (
    <>
      <CodeBox language={PROMQL} saved={query.expr ?? ''} complete={completeAt} onCommit={onCommit} />
      {failure && <Note error>No suggestions: {failure}</Note>}
    </>
  );
}
