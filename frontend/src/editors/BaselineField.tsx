// The job that a summary or a chart compares its serve with.
import React from 'react';
import type { Query } from '../query';
import { Choice } from './Choice';
import { type EditorContext, useSuggestions } from './context';
import { Labelled, Note } from './layout';

interface Props {
  context: EditorContext;
  query: Query;
  onChange: (query: Query) => void;
}

export function BaselineField({ context, query, onChange }: Props) {
  const { datasource } = context;
  const jobs = useSuggestions(context, () =>
    datasource.resources.labelValues('job_id', context.scope({ filters: query.filters })),
  );
  return (
    <>
      <Labelled label="Baseline" tooltip="A job to compare with the serve that the label filters select.">
        {(id) => (
          <Choice
            id={id}
            width={32}
            placeholder="None"
            options={jobs.options}
            unlisted="preferred"
            value={query.baseline?.toString()}
            onChange={(baseline) => onChange({ ...query, baseline })}
            onClear={() => onChange({ ...query, baseline: undefined })}
          />
        )}
      </Labelled>
      {jobs.error && <Note error>No suggestions: {jobs.error}</Note>}
    </>
  );
}
