// Rows of labelled controls, in the look of Grafana's own query builders.
import { css } from '@emotion/css';
import type { GrafanaTheme2 } from '@grafana/data';
import { Icon, Tooltip, useStyles2 } from '@grafana/ui';
import React, { type ReactNode, useId } from 'react';

export function Row({ children }: { children: ReactNode }) {
  return <div className={useStyles2(getStyles).row}>{children}</div>;
}

interface LabelledProps {
  label: string;
  tooltip?: string;
  /** One control, given the id that ties it to the label, or a group of controls with their own names. */
  children: ReactNode | ((id: string) => ReactNode);
}

export function Labelled({ label, tooltip, children }: LabelledProps) {
  const styles = useStyles2(getStyles);
  const id = useId();
  const single = typeof children === 'function';
  return (
    <div className={styles.field} {...(single ? {} : { role: 'group', 'aria-label': label })}>
      <div className={styles.label}>
        {single ? <label htmlFor={id}>{label}</label> : label}
        {tooltip && (
          <Tooltip content={tooltip} placement="top">
            <Icon name="info-circle" size="sm" tabIndex={0} className={styles.icon} />
          </Tooltip>
        )}
      </div>
      <div className={styles.controls}>{single ? children(id) : children}</div>
    </div>
  );
}

/** A line of its own inside a row. */
export function Note({ children, error = false }: { children: ReactNode; error?: boolean }) {
  const styles = useStyles2(getStyles);
  return (
    <div className={error ? styles.error : styles.note} role={error ? 'alert' : undefined}>
      {children}
    </div>
  );
}

export function CodeListing({ code, label }: { code: string; label: string }) {
  return (
    <pre className={useStyles2(getStyles).listing} aria-label={label} tabIndex={0}>
      {code}
    </pre>
  );
}

function getStyles(theme: GrafanaTheme2) {
  const note = { ...theme.typography.bodySmall, width: '100%', overflowWrap: 'anywhere' } as const;
  return {
    row: css({
      display: 'flex',
      flexWrap: 'wrap',
      alignItems: 'flex-start',
      gap: theme.spacing(1, 2),
      padding: theme.spacing(1),
      background: theme.colors.background.secondary,
      borderRadius: theme.shape.radius.default,
    }),
    field: css({ maxWidth: '100%' }),
    label: css({
      ...theme.typography.bodySmall,
      fontWeight: theme.typography.fontWeightMedium,
      display: 'flex',
      alignItems: 'center',
      gap: theme.spacing(0.5),
      marginBottom: theme.spacing(0.5),
      '& label': { font: 'inherit', margin: 0 },
    }),
    icon: css({ color: theme.colors.text.secondary }),
    controls: css({
      display: 'flex',
      flexWrap: 'wrap',
      alignItems: 'center',
      gap: theme.spacing(1),
      minHeight: theme.spacing(theme.components.height.md),
    }),
    note: css({ ...note, color: theme.colors.text.secondary }),
    error: css({ ...note, color: theme.colors.error.text }),
    listing: css({
      ...theme.typography.bodySmall,
      fontFamily: theme.typography.fontFamilyMonospace,
      flexBasis: '100%',
      minWidth: 0,
      maxHeight: theme.spacing(40),
      overflow: 'auto',
      whiteSpace: 'pre',
      margin: 0,
      padding: theme.spacing(1),
      background: theme.colors.background.primary,
      border: `1px solid ${theme.colors.border.weak}`,
    }),
  };
}
