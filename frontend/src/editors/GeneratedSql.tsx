// Shows the SQL that a metric query stands for, and offers to edit or copy it.
import { Button, ClipboardButton, Stack } from '@grafana/ui';
import React, { useState } from 'react';
import type { Query } from '../query';
import type { EditorContext } from './context';
import { CodeListing, Note, Row } from './layout';
import { useAnswer } from './useAnswer';

interface Props {
  context: EditorContext;
  query: Query;
  intervalMs: number;
  onEdit: () => void;
}

export function GeneratedSql({ context, query, intervalMs, onEdit }: Props) {
  const [open, setOpen] = useState(false);
  return (
    <Row>
      <Stack grow={1} justifyContent="space-between" wrap="wrap">
        <Button
          variant="secondary"
          fill="text"
          size="sm"
          type="button"
          icon={open ? 'angle-down' : 'angle-right'}
          aria-expanded={open}
          onClick={() => setOpen(!open)}
        >
          Generated SQL
        </Button>
        <Button variant="secondary" size="sm" type="button" icon="pen" onClick={onEdit}>
          Edit as SQL
        </Button>
      </Stack>
      {open && <Listing context={context} query={query} intervalMs={intervalMs} />}
    </Row>
  );
}

function Listing({ context: { datasource, range }, query, intervalMs }: Omit<Props, 'onEdit'>) {
  const sent = datasource.applyTemplateVariables(query, {});
  const { value, error } = useAnswer(
    () => datasource.resources.sql(sent, range, intervalMs),
    [datasource.uid, sent, range, intervalMs],
  );
  if (value === undefined) {
    return <Note error={error !== undefined}>{error ?? 'Loading…'}</Note>;
  }
  return (
    <>
      <CodeListing code={value.sql} label="Generated SQL" />
      {Boolean(sent.filters?.length) && <Note>The label filters restrict the rows that this SQL reads.</Note>}
      <ClipboardButton variant="secondary" size="sm" icon="copy" type="button" getText={() => value.portable}>
        Copy for finelog query
      </ClipboardButton>
    </>
  );
}
