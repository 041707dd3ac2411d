// The editor of an annotation's query: a ready-made one, or SQL or PromQL of the user's own.
import type { QueryEditorProps } from '@grafana/data';
import { RadioButtonGroup, Stack } from '@grafana/ui';
import React, { useState } from 'react';
import type { DataSource } from '../datasource';
import type { Query, SavedQuery } from '../query';
import { readAnnotationQuery } from '../savedQuery';
import type { Settings } from '../settings';
import { ConfirmReplacement } from './ConfirmReplacement';
import { useEditorContext } from './context';
import { FilterList } from './FilterList';
import { Note, Row } from './layout';
import { PromqlEditor } from './PromqlEditor';
import { SqlEditor } from './SqlEditor';

interface Preset {
  label: string;
  note: string;
  query: Pick<Query, 'queryType' | 'chart'>;
}

const PRESETS: Preset[] = [
  {
    label: 'Restarts',
    note: 'Marks the first scrape of each restarted or replaced replica.',
    query: { queryType: 'chart', chart: 'restarts' },
  },
  {
    label: 'Telemetry gaps',
    note: 'Marks each time that a replica missed two or more scrapes in a row without restarting.',
    query: { queryType: 'chart', chart: 'gaps' },
  },
  {
    label: 'Findings',
    note: 'Marks the warnings and critical findings of a diagnosis.',
    query: { queryType: 'diagnose', chart: undefined },
  },
];
const CHOICES = [...PRESETS.map(({ label }) => label), 'SQL', 'PromQL'].map((label) => ({ label, value: label }));

const FIRST_SQL = `SELECT timestamp_ms AS "time", concat(delta, ' preemptions') AS text
FROM telemetry_deltas
WHERE name = 'num_preemptions_total' AND delta > 0`;

const FIRST_PROMQL = 'sum by (job) (increase(vllm:num_preemptions_total[$__rate_interval])) > 0';

export function AnnotationEditor({
  datasource,
  range,
  onChange,
  ...props
}: QueryEditorProps<DataSource, SavedQuery, Settings>) {
  const context = useEditorContext(datasource, range);
  const query = readAnnotationQuery(props.query);
  const [showsSql, setShowsSql] = useState(false);
  const [replacement, setReplacement] = useState<Preset>();
  const preset = PRESETS.find(
    ({ query: { queryType, chart } }) => queryType === query.queryType && (!chart || chart === query.chart),
  );
  const shown = showsSql ? undefined : preset;
  const language = query.queryType === 'promql' ? 'PromQL' : 'SQL';

  const adopt = (chosen: Preset) => {
    setShowsSql(false);
    setReplacement(undefined);
    onChange({ ...query, ...chosen.query, rawSql: undefined, with: undefined });
  };
  const choose = (label: string) => {
    const chosen = PRESETS.find((other) => other.label === label);
    if (label === 'PromQL') {
      setShowsSql(false);
      onChange({ ...query, queryType: 'promql', chart: undefined, expr: query.expr ?? FIRST_PROMQL });
    } else if (chosen === undefined) {
      setShowsSql(true);
      onChange({ ...query, queryType: 'sql', format: 'table', chart: undefined, rawSql: query.rawSql ?? FIRST_SQL });
    } else if (preset || !query.rawSql?.trim() || query.rawSql === FIRST_SQL) {
      adopt(chosen);
    } else {
      setReplacement(chosen);
    }
  };

  return (
    <Stack direction="column" gap={0.5}>
      <div>
        <RadioButtonGroup size="sm" options={CHOICES} value={shown?.label ?? language} onChange={choose} />
      </div>
      {shown && (
        <Row>
          <FilterList
            context={context}
            filters={query.filters}
            onChange={(filters) => onChange({ ...query, filters })}
          />
          <Note>{shown.note}</Note>
        </Row>
      )}
      {language === 'PromQL' && (
        <>
          <PromqlEditor context={context} query={query} purpose="annotation" onChange={(next) => onChange(next)} />
          <Note>Marks the times at which a series has a value other than 0. The legend is the text.</Note>
        </>
      )}
      {!shown && language === 'SQL' && (
        <>
          <SqlEditor context={context} query={query} tableOnly onChange={(next) => onChange(next)} />
          <Note>Return the columns time and text, and if you like timeEnd, title and tags.</Note>
        </>
      )}
      {replacement !== undefined && (
        <ConfirmReplacement what="SQL" onConfirm={() => adopt(replacement)} onDismiss={() => setReplacement(undefined)}>
          The ready-made query will take the place of the SQL that you wrote.
        </ConfirmReplacement>
      )}
    </Stack>
  );
}
