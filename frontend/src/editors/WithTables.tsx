// Edits a SQL query's `with` tables: metric queries that the SQL reads by name.
import { css } from '@emotion/css';
import type { GrafanaTheme2 } from '@grafana/data';
import { Button, IconButton, Stack, Text, useStyles2 } from '@grafana/ui';
import React, { useState } from 'react';
import { selectionName } from '../metrics';
import type { MetricSelection } from '../query';
import { columnsOf } from '../sql/completion';
import type { EditorContext } from './context';
import { Labelled, Row } from './layout';
import { MetricBuilder } from './MetricBuilder';
import { TextInput } from './TextInput';

type Tables = Record<string, MetricSelection>;

interface Props {
  context: EditorContext;
  tables: Tables | undefined;
  onChange: (tables: Tables | undefined) => void;
}

export function WithTables({ context, tables = {}, onChange }: Props) {
  const styles = useStyles2(getStyles);
  const [open, setOpen] = useState<string>();
  // A new table stays out of the query until it has a metric, since the backend would refuse it.
  const [blank, setBlank] = useState<[string, MetricSelection]>();
  const entries = [...Object.entries(tables), ...(blank ? [blank] : [])];

  const update = (next: Array<[string, MetricSelection]>) => {
    setBlank(next.find(([, table]) => !table.metric));
    const complete = next.filter(([, table]) => table.metric);
    if (JSON.stringify(complete) !== JSON.stringify(Object.entries(tables))) {
      onChange(complete.length > 0 ? Object.fromEntries(complete) : undefined);
    }
  };
  const replace = (name: string, entry: [string, MetricSelection]) =>
    update(entries.map((other) => (other[0] === name ? entry : other)));
  const add = () => {
    let number = entries.length + 1;
    while (`metric${number}` in tables) {
      number += 1;
    }
    setBlank([`metric${number}`, {}]);
    setOpen(`metric${number}`);
  };
  const problemOf = (name: string, text: string) => {
    if (!/^[a-z][a-z0-9_]*$/.test(text)) {
      return 'Use lower-case letters, digits and underscores, starting with a letter';
    }
    return text !== name && entries.some(([other]) => other === text) ? `There is already a table ${text}` : undefined;
  };

  return (
    <>
      {entries.map(([name, table], index) => (
        <section key={index} aria-label={`Metric table ${name}`} className={styles.table}>
          <Row>
            <Stack grow={1} alignItems="center" minWidth={0}>
              <Button
                variant="secondary"
                fill="text"
                size="sm"
                type="button"
                icon={open === name ? 'angle-down' : 'angle-right'}
                aria-expanded={open === name}
                onClick={() => setOpen(open === name ? undefined : name)}
              >
                {name}
              </Button>
              <div className={styles.summary}>
                <Text variant="bodySmall" color="secondary">
                  {table.metric ? `${selectionName(table)} · columns ${columnsOf(table).join(', ')}` : ''}
                </Text>
              </div>
              <IconButton
                name="trash-alt"
                tooltip={`Remove ${name}`}
                onClick={() => update(entries.filter(([other]) => other !== name))}
              />
            </Stack>
          </Row>
          {open === name && (
            <>
              <Row>
                <Labelled label="Table name" tooltip="The SQL reads this metric query as a table of this name.">
                  {(id) => (
                    <TextInput
                      id={id}
                      width={24}
                      value={name}
                      problemOf={(text) => problemOf(name, text)}
                      onCommit={(text) => {
                        replace(name, [text, table]);
                        setOpen(text);
                      }}
                    />
                  )}
                </Labelled>
              </Row>
              <MetricBuilder
                context={context}
                selection={table}
                hasLegend={false}
                onChange={(changed) => replace(name, [name, changed])}
              />
            </>
          )}
        </section>
      ))}
      <div>
        <Button
          variant="secondary"
          size="sm"
          type="button"
          icon="plus"
          disabled={blank !== undefined}
          tooltip="A metric query that the SQL can read as a table, for ratios and comparisons"
          onClick={add}
        >
          Add metric table
        </Button>
      </div>
    </>
  );
}

function getStyles(theme: GrafanaTheme2) {
  return {
    table: css({ background: theme.colors.background.secondary, borderRadius: theme.shape.radius.default }),
    summary: css({ flex: 1, minWidth: 0, overflowWrap: 'anywhere' }),
  };
}
