// The query editor of panels, Explore and alert rules: its modes, and the ways between them.
import { CoreApp, type QueryEditorProps } from '@grafana/data';
import { Alert, Button, RadioButtonGroup, Stack } from '@grafana/ui';
import React, { useState } from 'react';
import type { DataSource } from '../datasource';
import { STARTING_PROMQL, STARTING_SQL } from '../examples';
import { computationOf } from '../metrics';
import { isRunnable, type Query, type QueryType, type SavedQuery } from '../query';
import { messageOf } from '../resources';
import { readQuery } from '../savedQuery';
import type { Settings } from '../settings';
import { ChartEditor } from './ChartEditor';
import { ConfirmReplacement } from './ConfirmReplacement';
import { useEditorContext } from './context';
import { FilterList } from './FilterList';
import { GeneratedSql } from './GeneratedSql';
import { Note, Row } from './layout';
import { LogsEditor } from './LogsEditor';
import { MetricBuilder } from './MetricBuilder';
import { PromqlEditor } from './PromqlEditor';
import { SqlEditor } from './SqlEditor';
import { SummaryEditor } from './SummaryEditor';
import { TableField } from './TableField';
import { useLatest } from './useAnswer';

const MODES: Array<{ label: string; value: QueryType }> = [
  { label: 'Builder', value: 'metric' },
  { label: 'SQL', value: 'sql' },
  { label: 'PromQL', value: 'promql' },
  { label: 'Chart', value: 'chart' },
  { label: 'Summary', value: 'summary' },
  { label: 'Logs', value: 'logs' },
  { label: 'Diagnose', value: 'diagnose' },
];
const FIRST_CHART = 'request_status';
const DEFAULT_STEP_MS = 60_000;

export function QueryEditor(props: QueryEditorProps<DataSource, SavedQuery, Settings>) {
  const { datasource, data, app } = props;
  const query = readQuery(props.query);
  const mode = query.queryType;
  const tables: Partial<Record<QueryType, string>> = { metric: query.table, sql: query.table, logs: 'log' };
  const context = useEditorContext(datasource, props.range ?? data?.timeRange, tables[mode]);
  const intervalMs = data?.request?.intervalMs ?? DEFAULT_STEP_MS;
  const latest = useLatest(props);
  /** The SQL that this editor last filled in. While the query still holds it, none of the user's text is at stake. */
  const [offeredSql, setOfferedSql] = useState<string>();
  const [confirming, setConfirming] = useState(false);
  const [failure, setFailure] = useState<string>();
  const hasOwnSql = Boolean(query.rawSql?.trim()) && query.rawSql !== offeredSql;

  const change = (next: Query, run = true) => {
    setFailure(undefined);
    latest.current.onChange(next);
    if (run && isRunnable(next)) {
      latest.current.onRunQuery();
    }
  };

  const editAsSql = async () => {
    setConfirming(false);
    try {
      const sent = datasource.applyTemplateVariables({ ...query, queryType: 'metric' }, {});
      const { sql, format } = await datasource.resources.sql(sent, context.range, intervalMs);
      setOfferedSql(sql);
      change({
        ...readQuery(latest.current.query),
        queryType: 'sql',
        rawSql: sql,
        format,
        with: undefined,
        origin: computationOf(sent),
      });
    } catch (error) {
      setFailure(messageOf(error));
    }
  };

  const switchTo = (queryType: QueryType) => {
    if (queryType !== 'sql') {
      const chart = queryType === 'chart' ? (query.chart ?? FIRST_CHART) : query.chart;
      const expr = queryType === 'promql' ? query.expr || STARTING_PROMQL : query.expr;
      const next = { ...query, queryType, chart, expr };
      change(hasOwnSql ? next : { ...next, rawSql: undefined, origin: undefined });
    } else if (hasOwnSql) {
      change({ ...query, queryType });
    } else if (query.metric) {
      void editAsSql();
    } else {
      setOfferedSql(STARTING_SQL);
      change({ ...query, queryType, rawSql: STARTING_SQL, format: 'time_series' });
    }
  };

  return (
    <Stack direction="column" gap={0.5}>
      <Stack justifyContent="space-between" alignItems="center" wrap="wrap">
        <RadioButtonGroup size="sm" options={MODES} value={mode} onChange={switchTo} />
        {app !== CoreApp.Explore && (
          <Button
            size="sm"
            variant="secondary"
            type="button"
            icon="play"
            disabled={!isRunnable(query)}
            onClick={props.onRunQuery}
          >
            Run query
          </Button>
        )}
      </Stack>
      {failure && (
        <Alert severity="error" title="This query could not be turned into SQL" bottomSpacing={0}>
          {failure}
        </Alert>
      )}
      {mode === 'metric' && (
        <MetricBuilder context={context} selection={query} onChange={change}>
          <TableField
            context={context}
            table={query.table}
            onChange={(table) => change({ ...query, table, metric: undefined, function: undefined })}
          />
        </MetricBuilder>
      )}
      {mode === 'sql' && query.table && (
        <Row>
          <TableField context={context} table={query.table} onChange={(table) => change({ ...query, table })} />
        </Row>
      )}
      {mode === 'logs' && <LogsEditor context={context} query={query} onChange={change} />}
      {mode === 'sql' && <SqlEditor context={context} query={query} onChange={change} />}
      {mode === 'promql' && <PromqlEditor context={context} query={query} purpose="panel" onChange={change} />}
      {mode === 'chart' && <ChartEditor context={context} query={query} onChange={change} />}
      {mode === 'summary' && <SummaryEditor context={context} query={query} onChange={change} />}
      {mode === 'diagnose' && (
        <Row>
          <FilterList context={context} filters={query.filters} onChange={(filters) => change({ ...query, filters })} />
          <Note>
            Lists what went wrong in the time range, with evidence and advice. Filter on job_id to examine one serve.
          </Note>
        </Row>
      )}
      {Boolean(query.adHocFilters?.length) && (
        <Row>
          <FilterList
            context={context}
            label="Ad hoc filters"
            tooltip="These came with the query from its dashboard."
            filters={query.adHocFilters}
            onChange={(adHocFilters) => change({ ...query, adHocFilters })}
          />
        </Row>
      )}
      {mode === 'metric' && query.metric && (
        <GeneratedSql
          context={context}
          query={query}
          intervalMs={intervalMs}
          onEdit={hasOwnSql ? () => setConfirming(true) : editAsSql}
        />
      )}
      {confirming && (
        <ConfirmReplacement what="SQL" onConfirm={editAsSql} onDismiss={() => setConfirming(false)}>
          This query also holds SQL that you wrote. The generated SQL will take its place.
        </ConfirmReplacement>
      )}
    </Stack>
  );
}
