// Finds the references to dashboard variables in a text, and asks Grafana for their values.

type Formatter = (value: unknown, variable?: { type?: string; multi?: boolean; includeAll?: boolean }) => string;

/** Grafana's `TemplateSrv.replace`, with the scoped variables already bound. */
export type Replace = (text: string, format: Formatter) => string;

export interface Resolved {
  values: string[];
  /** Whether the variable can hold several values, even if it now holds one. */
  multi: boolean;
  /** Text that Grafana has already formatted: an explicit format, a custom All value or an unknown name. */
  verbatim: boolean;
  /** The variable's type, such as `query` or `textbox`. */
  type?: string;
}

export const REFERENCE = /(\$\w+|\$\{[^}]+\}|\[\[\w+(?::\w+)?\]\])/;

export function resolve(reference: string, replace: Replace): Resolved {
  let resolved: Resolved | undefined;
  const text = replace(reference, (value, variable) => {
    const multi = Array.isArray(value) || Boolean(variable?.multi || variable?.includeAll);
    resolved = { values: [value].flat().map(String), multi, verbatim: false, type: variable?.type };
    return '';
  });
  return resolved ?? { values: [text], multi: false, verbatim: true };
}

/** Rewrites each reference once, so that a value which looks like a reference is never expanded. */
export function mapReferences(text: string, rewrite: (reference: string) => string): string {
  return text.replace(new RegExp(REFERENCE, 'g'), rewrite);
}

export function escapeInPattern(text: string): string {
  return text.replace(/[\\.+*?()|[\]{}^$]/g, '\\$&');
}
