// The logs panel: lines as text, with their levels and matches, and the lines around one.
import { css } from '@emotion/css';
import {
  type DataFrame,
  DataFrameView,
  dateTimeFormat,
  findHighlightChunksInText,
  type GrafanaTheme2,
  hasLogsContextSupport,
  type Labels,
  LogRowContextQueryDirection,
  type LogRowModel,
  type PanelProps,
} from '@grafana/data';
import { getDataSourceSrv } from '@grafana/runtime';
import { Alert, Modal, useStyles2 } from '@grafana/ui';
import React, { type ReactNode, useState } from 'react';

export const LEVEL_COLOURS: Record<string, string> = {
  critical: 'purple',
  error: 'red',
  warning: 'yellow',
  info: 'green',
  debug: 'blue',
  unknown: 'gray',
};

interface Line {
  timestamp: number;
  body: string;
  severity: string;
  id: string;
  labels: Labels;
}

interface Around {
  line: Line;
  lines: Line[];
  error?: string;
}

const linesOf = (frames: DataFrame[]): Line[] =>
  frames.flatMap((frame) => new DataFrameView<Line>(frame).map((line) => ({ ...line })));

function highlighted(text: string, searchWords: string[]): ReactNode[] {
  const matches = findHighlightChunksInText({ searchWords, textToHighlight: text }).sort((a, b) => a.start - b.start);
  const parts: ReactNode[] = [];
  let done = 0;
  for (const { start, end } of matches) {
    if (end > done) {
      parts.push(text.slice(done, start), <mark key={end}>{text.slice(Math.max(done, start), end)}</mark>);
      done = end;
    }
  }
  return [...parts, text.slice(done)];
}

/** Asks the data source as Grafana's own panel does. */
async function around(dataFrame: DataFrame, rowIndex: number, line: Line): Promise<Around> {
  const datasource = await getDataSourceSrv().get();
  if (!hasLogsContextSupport(datasource)) {
    return { line, lines: [], error: 'The data source has no context for its lines.' };
  }
  const row = { dataFrame, rowIndex, labels: line.labels, timeEpochMs: line.timestamp } as LogRowModel;
  const ask = (direction: LogRowContextQueryDirection) => datasource.getLogRowContext(row, { direction, limit: 10 });
  const [after, before] = await Promise.all([
    ask(LogRowContextQueryDirection.Forward),
    ask(LogRowContextQueryDirection.Backward),
  ]);
  const error = (after.error ?? before.error)?.message;
  return { line, lines: [...linesOf(after.data), line, ...linesOf(before.data)], error };
}

interface LinesProps {
  lines: Line[];
  searchWords?: string[];
  current?: Line;
  onContext?: (line: Line, row: number) => void;
}

function Lines({ lines, searchWords = [], current, onContext }: LinesProps) {
  const styles = useStyles2(getStyles);
  return (
    <ol className={styles.lines}>
      {lines.map((line, row) => (
        <li key={line.id} data-level={line.severity} aria-current={line === current}>
          <time>{dateTimeFormat(line.timestamp, { defaultWithMS: true })}</time>
          <small>{line.labels.task_id}</small>
          <code>{highlighted(line.body, searchWords)}</code>
          {onContext && (
            <button type="button" onClick={() => onContext(line, row)}>
              Show context
            </button>
          )}
        </li>
      ))}
    </ol>
  );
}

export function LogsPanel({ data: { series }, height }: PanelProps) {
  const [context, setContext] = useState<Around>();
  return (
    <div style={{ height, overflow: 'auto' }}>
      {series.map((frame) => (
        <Lines
          key={frame.refId}
          lines={linesOf([frame])}
          searchWords={frame.meta?.searchWords}
          onContext={(line, row) => void around(frame, row, line).then(setContext)}
        />
      ))}
      {context && (
        <Modal isOpen title="Log context" onDismiss={() => setContext(undefined)}>
          {context.error && <Alert title="Query error">{context.error}</Alert>}
          <Lines lines={context.lines} current={context.line} />
        </Modal>
      )}
    </div>
  );
}

function getStyles(theme: GrafanaTheme2) {
  const levels = Object.entries(LEVEL_COLOURS).map(([level, name]) => [
    `& li[data-level="${level}"]`,
    { borderLeftColor: theme.visualization.getColorByName(name) },
  ]);
  return {
    lines: css({
      ...theme.typography.bodySmall,
      '& li': {
        display: 'flex',
        flexWrap: 'wrap',
        alignItems: 'baseline',
        columnGap: theme.spacing(1),
        paddingLeft: theme.spacing(1),
        borderLeft: '3px solid',
      },
      ...Object.fromEntries(levels),
      '& li:hover, & li[aria-current="true"]': { background: theme.colors.action.selected },
      '& time, & small': { color: theme.colors.text.secondary, fontSize: 'inherit' },
      '& code': {
        flex: '1 1 20em',
        whiteSpace: 'pre-wrap',
        overflowWrap: 'anywhere',
        background: 'none',
        border: 0,
        padding: 0,
      },
      '& mark': { padding: 0 },
      '& button': { background: 'none', border: 0, color: theme.colors.text.link },
    }),
  };
}
