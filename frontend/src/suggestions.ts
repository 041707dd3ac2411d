// What a code editor offers at the cursor, in any language.

export interface Suggestion {
  label: string;
  kind: 'Struct' | 'Field' | 'Function' | 'Constant' | 'Variable' | 'Value' | 'Keyword' | 'Operator';
  insertText?: string;
  detail?: string;
  documentation?: string;
}

export interface Completion {
  /** The text before the cursor that a suggestion replaces. The editor narrows the suggestions by it. */
  word: string;
  suggestions: Suggestion[];
}
