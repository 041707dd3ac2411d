// Grafana's code editor with Finelog's completions, and the hint about summing running totals.
import { Alert, CodeEditor, type Monaco, type MonacoEditor } from '@grafana/ui';
import React, { useState } from 'react';
import type { Query } from '../query';
import { complete, type Vocabulary } from '../sql/completion';
import { rawSumOf } from '../sql/rawSum';
import { type EditorContext, useMetrics } from './context';
import { useAnswer, useLatest } from './useAnswer';

const LINE_HEIGHT = 19;
const MONACO_OPTIONS = {
  lineHeight: LINE_HEIGHT,
  scrollBeyondLastLine: false,
  quickSuggestions: { other: true, strings: true, comments: false },
  wordBasedSuggestions: false,
  // Enter after a finished word must start a line. Tab takes a suggestion.
  acceptSuggestionOnEnter: 'off',
} as const;

interface Props {
  context: EditorContext;
  query: Query;
  /** Called on leaving the editor, and with `run` on Ctrl+Enter or Shift+Enter. */
  onCommit: (rawSql: string, run: boolean) => void;
}

export function SqlCode({ context, query, onCommit }: Props) {
  const { datasource } = context;
  const saved = query.rawSql ?? '';
  // A draft belongs to the SQL that it started from, so that an example or an undo replaces it.
  const [draft, setDraft] = useState({ from: saved, text: saved });
  if (draft.from !== saved) {
    setDraft({ from: saved, text: saved });
  }
  const sql = draft.from === saved ? draft.text : saved;

  const metrics = useMetrics(context, query.filters).value ?? [];
  const scope = context.scope({ filters: query.filters });
  const vocabulary: Vocabulary = {
    schema: useAnswer(() => datasource.resources.schema(), datasource.uid).value,
    labels: useAnswer(() => datasource.resources.labels(scope), [datasource.uid, scope]).value ?? [],
    labelValues: (key) => datasource.resources.labelValues(key, scope).catch(() => []),
    metrics,
    variables: datasource.variableNames(),
    with: query.with ?? {},
  };
  // The code editor keeps the callbacks of its first render.
  const latest = useLatest({ vocabulary, onCommit });

  const onMount = (editor: MonacoEditor, monaco: Monaco) => {
    const completions = registerCompletions(editor, monaco, () => latest.current.vocabulary);
    editor.onDidDispose(() => completions.dispose());
    // Unlike `addCommand`, an action belongs to one editor, and a panel can show several.
    editor.addAction({
      id: 'run-query',
      label: 'Run query',
      keybindings: [monaco.KeyMod.CtrlCmd | monaco.KeyCode.Enter, monaco.KeyMod.Shift | monaco.KeyCode.Enter],
      run: () => latest.current.onCommit(editor.getValue(), true),
    });
    // Tab indents, so the keyboard needs a way out: after Escape, the next Tab is left to the browser.
    let escaped = false;
    editor.onKeyDown(({ keyCode, browserEvent }) => {
      if (escaped && keyCode === monaco.KeyCode.Tab) {
        browserEvent.stopPropagation();
      }
      escaped = keyCode === monaco.KeyCode.Escape || (escaped && keyCode === monaco.KeyCode.Shift);
    });
  };

  const lines = Math.min(Math.max(sql.split('\n').length + 1, 6), 22);
  const summed = rawSumOf(sql, metrics);
  return (
    <>
      <CodeEditor
        language="sql"
        value={sql}
        height={lines * LINE_HEIGHT + 8}
        showLineNumbers
        showMiniMap={false}
        monacoOptions={MONACO_OPTIONS}
        onEditorDidMount={onMount}
        onChange={(text) => setDraft(({ from }) => ({ from, text }))}
        onBlur={(text) => text !== saved && onCommit(text, false)}
      />
      {summed && (
        <Alert severity="warning" title={`${summed} is a running total`} bottomSpacing={0}>
          Each sample repeats all the work before it, so a sum or an average of <code>value</code> counts that work many
          times. Use <code>SUM(delta)</code> from <code>telemetry_deltas</code> instead.
        </Alert>
      )}
    </>
  );
}

function registerCompletions(editor: MonacoEditor, monaco: Monaco, vocabulary: () => Vocabulary) {
  return monaco.languages.registerCompletionItemProvider('sql', {
    triggerCharacters: ['$', "'"],
    provideCompletionItems: async (model, position) => {
      // Providers are shared by every SQL editor on the page, those of other data sources too.
      if (model.id !== editor.getModel()?.id) {
        return undefined;
      }
      const { word, suggestions } = await complete(model.getValue(), model.getOffsetAt(position), vocabulary());
      const range = monaco.Range.fromPositions(position.delta(0, -word.length), position);
      return {
        suggestions: suggestions.map((suggestion, index) => ({
          ...suggestion,
          kind: monaco.languages.CompletionItemKind[suggestion.kind],
          insertText: suggestion.insertText ?? suggestion.label,
          // What has been typed of a value has its quotes doubled.
          filterText: suggestion.kind === 'Value' ? suggestion.insertText : undefined,
          sortText: String(index).padStart(5, '0'),
          range,
        })),
      };
    },
  });
}
