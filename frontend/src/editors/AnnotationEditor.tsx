// The editor of an annotation's query: a ready-made one, or SQL of the user's own.
import type { QueryEditorProps } from '@grafana/data';
import { ConfirmModal, RadioButtonGroup, Stack } from '@grafana/ui';
import React, { useState } from 'react';
import { GAPS_SQL, RESTARTS_SQL } from '../annotationPresets';
import type { DataSource } from '../datasource';
import type { Query, SavedQuery } from '../query';
import { readAnnotationQuery } from '../savedQuery';
import type { Settings } from '../settings';
import { useEditorContext } from './context';
import { FilterList } from './FilterList';
import { Note, Row } from './layout';
import { SqlEditor } from './SqlEditor';

interface Preset {
  label: string;
  note: string;
  query: Pick<Query, 'queryType' | 'rawSql'>;
}

const PRESETS: Preset[] = [
  {
    label: 'Restarts',
    note: 'Marks the first scrape of each restarted or replaced replica.',
    query: { queryType: 'sql', rawSql: RESTARTS_SQL },
  },
  {
    label: 'Telemetry gaps',
    note: 'Marks each time that a replica missed two or more scrapes in a row.',
    query: { queryType: 'sql', rawSql: GAPS_SQL },
  },
  {
    label: 'Findings',
    note: 'Marks the warnings and critical findings of a diagnosis.',
    query: { queryType: 'diagnose', rawSql: undefined },
  },
];
const CHOICES = [...PRESETS.map(({ label }) => label), 'SQL'].map((label) => ({ label, value: label }));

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
    ({ query: { queryType, rawSql } }) => queryType === query.queryType && rawSql === query.rawSql,
  );
  const shown = showsSql ? undefined : preset;

  const adopt = (chosen: Preset) => {
    setShowsSql(false);
    setReplacement(undefined);
    onChange({ ...query, ...chosen.query, format: 'table', with: undefined });
  };
  const choose = (label: string) => {
    const chosen = PRESETS.find((other) => other.label === label);
    if (chosen === undefined) {
      setShowsSql(true);
      onChange({ ...query, queryType: 'sql', format: 'table', rawSql: query.rawSql ?? RESTARTS_SQL });
    } else if (preset || !query.rawSql?.trim()) {
      adopt(chosen);
    } else {
      setReplacement(chosen);
    }
  };

  return (
    <Stack direction="column" gap={0.5}>
      <div>
        <RadioButtonGroup size="sm" options={CHOICES} value={shown?.label ?? 'SQL'} onChange={choose} />
      </div>
      {shown ? (
        <Row>
          <FilterList
            context={context}
            filters={query.filters}
            onChange={(filters) => onChange({ ...query, filters })}
          />
          <Note>{shown.note}</Note>
        </Row>
      ) : (
        <>
          <SqlEditor context={context} query={query} tableOnly onChange={(next) => onChange(next)} />
          <Note>Return the columns time and text, and if you like timeEnd, title and tags.</Note>
        </>
      )}
      {replacement !== undefined && (
        <ConfirmModal
          isOpen
          title="Replace your SQL?"
          body="The ready-made query will take the place of the SQL that you wrote."
          confirmText="Replace"
          onConfirm={() => adopt(replacement)}
          onDismiss={() => setReplacement(undefined)}
        />
      )}
    </Stack>
  );
}
