// Turns the answer to a variable's query into the options that Grafana expects.
import type { DataFrame, Field, FieldType } from '@grafana/data';

/**
 * A frame of `text` and `value`, both as text: older Grafanas refuse a variable whose column holds numbers.
 *
 * The values in `kept` stay options, since Grafana silently replaces a choice that is no longer among them.
 */
export function toVariableOptions(frame: DataFrame, kept: string[] = []): DataFrame {
  const named = (name: string) => frame.fields.find((field) => field.name.toLowerCase() === name);
  const valueField = named('value') ?? named('text') ?? frame.fields[0];
  const textField = named('text') ?? valueField;
  const options = (valueField?.values ?? []).flatMap((value: unknown, row) =>
    value === null || value === undefined
      ? []
      : [{ value: String(value), text: String(textField?.values[row] ?? value) }],
  );
  const missing = kept.filter((value) => options.every((option) => option.value !== value));
  options.push(...missing.map((value) => ({ value, text: `${value} (no samples here)` })));
  const column = (name: 'text' | 'value'): Field => ({
    name,
    type: 'string' as FieldType,
    config: {},
    values: options.map((option) => option[name]),
  });
  return { refId: frame.refId, length: options.length, fields: [column('text'), column('value')] };
}
