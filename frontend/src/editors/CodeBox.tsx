// Grafana's code editor as a query's text box: its suggestions, its keys, and a height that follows the text.
import { CodeEditor, type Monaco, type MonacoEditor } from '@grafana/ui';
import React, { type ReactNode, useState } from 'react';
import type { Completion } from '../suggestions';
import { useLatest } from './useAnswer';

const LINE_HEIGHT = 19;
const PADDING = 8;
const MOST_LINES = 22;
const MONACO_OPTIONS = {
  lineHeight: LINE_HEIGHT,
  scrollBeyondLastLine: false,
  quickSuggestions: { other: true, strings: true, comments: false },
  wordBasedSuggestions: false,
  // Enter after a finished word must start a line. Tab takes a suggestion.
  acceptSuggestionOnEnter: 'off',
} as const;

export interface Language {
  id: string;
  /** For a language that Monaco doesn't know. */
  register?: (monaco: Monaco) => void;
  /** The characters that open the suggestions, beside those of a word. */
  triggers: string[];
  fewestLines: number;
  wrapsLines: boolean;
}

type Complete = (text: string, offset: number) => Promise<Completion>;

interface Props {
  language: Language;
  saved: string;
  complete: Complete;
  /** Called on leaving the editor, and with `run` on Ctrl+Enter or Shift+Enter. */
  onCommit: (text: string, run: boolean) => void;
  /** What to show below the box, given the text as it is being typed. */
  hint?: (text: string) => ReactNode;
}

export function CodeBox({ language, saved, complete, onCommit, hint }: Props) {
  // A draft belongs to the text that it started from, so that an example or an undo replaces it.
  const [draft, setDraft] = useState({ from: saved, text: saved });
  if (draft.from !== saved) {
    setDraft({ from: saved, text: saved });
  }
  const text = draft.from === saved ? draft.text : saved;
  const [wrappedLines, setWrappedLines] = useState(0);
  // The code editor keeps the callbacks of its first render.
  const latest = useLatest({ complete, onCommit });

  const onMount = (editor: MonacoEditor, monaco: Monaco) => {
    const completions = registerCompletions(editor, monaco, language, (...at) => latest.current.complete(...at));
    editor.onDidDispose(() => completions.dispose());
    bindKeys(editor, monaco, () => latest.current.onCommit(editor.getValue(), true));
    if (language.wrapsLines) {
      const measure = () => setWrappedLines(Math.floor(editor.getContentHeight() / LINE_HEIGHT));
      editor.onDidContentSizeChange(measure);
      measure();
    }
  };

  const lines = Math.max(text.split('\n').length, wrappedLines) + 1;
  return (
    <>
      <CodeEditor
        language={language.id}
        value={text}
        height={Math.min(Math.max(lines, language.fewestLines), MOST_LINES) * LINE_HEIGHT + PADDING}
        showLineNumbers
        showMiniMap={false}
        monacoOptions={{ ...MONACO_OPTIONS, wordWrap: language.wrapsLines ? 'on' : 'off' }}
        onBeforeEditorMount={language.register}
        onEditorDidMount={onMount}
        onChange={(typed) => setDraft(({ from }) => ({ from, text: typed }))}
        onBlur={(typed) => typed !== saved && onCommit(typed, false)}
      />
      {hint?.(text)}
    </>
  );
}

function bindKeys(editor: MonacoEditor, monaco: Monaco, run: () => void): void {
  // Unlike `addCommand`, an action belongs to one editor, and a panel can show several.
  editor.addAction({
    id: 'run-query',
    label: 'Run query',
    keybindings: [monaco.KeyMod.CtrlCmd | monaco.KeyCode.Enter, monaco.KeyMod.Shift | monaco.KeyCode.Enter],
    run,
  });
  // Tab indents, so the keyboard needs a way out: after Escape, the next Tab is left to the browser.
  let escaped = false;
  editor.onKeyDown(({ keyCode, browserEvent }) => {
    if (escaped && keyCode === monaco.KeyCode.Tab) {
      browserEvent.stopPropagation();
    }
    escaped = keyCode === monaco.KeyCode.Escape || (escaped && keyCode === monaco.KeyCode.Shift);
  });
}

function registerCompletions(editor: MonacoEditor, monaco: Monaco, language: Language, complete: Complete) {
  return monaco.languages.registerCompletionItemProvider(language.id, {
    triggerCharacters: language.triggers,
    provideCompletionItems: async (model, position) => {
      // Providers are shared by every editor of the language on the page, those of other data sources too.
      if (model.id !== editor.getModel()?.id) {
        return undefined;
      }
      const { word, suggestions } = await complete(model.getValue(), model.getOffsetAt(position));
      const range = monaco.Range.fromPositions(position.delta(0, -word.length), position);
      return {
        suggestions: suggestions.map((suggestion, index) => ({
          ...suggestion,
          kind: monaco.languages.CompletionItemKind[suggestion.kind],
          insertText: suggestion.insertText ?? suggestion.label,
          // What has been typed of a value has the escapes of its string.
          filterText: suggestion.kind === 'Value' ? suggestion.insertText : undefined,
          sortText: String(index).padStart(5, '0'),
          range,
        })),
      };
    },
  });
}
