// The data source's settings page: where the telemetry is, the credentials that this place needs, and limits.
import { css } from '@emotion/css';
import type { DataSourcePluginOptionsEditorProps, GrafanaTheme2 } from '@grafana/data';
import { CollapsableSection, Field, Input, SecretInput, SecretTextArea, Text, TextArea, useStyles2 } from '@grafana/ui';
import React, { type FormEvent, useState } from 'react';
import {
  DEFAULT_LIMITS,
  type Limit,
  limitProblem,
  limitText,
  type Secrets,
  type Settings,
  type SourceKind,
  sourceKind,
  type TextSetting,
  toLimit,
  workerAddresses,
} from '../settings';
import { entriesOf } from './entriesOf';

type Props = DataSourcePluginOptionsEditorProps<Settings, Secrets>;

const WIDTH = 64;

interface Caption {
  label: string;
  description?: string;
}

const SOURCE_SECRETS: Record<Exclude<keyof Secrets, 'workerToken'>, Caption & { kind: SourceKind }> = {
  accessKeyId: { kind: 's3', label: 'Access key ID' },
  secretAccessKey: { kind: 's3', label: 'Secret access key' },
  sessionToken: { kind: 's3', label: 'Session token', description: 'Only for temporary credentials.' },
  serviceAccountKey: { kind: 'gcs', label: 'Service account key', description: 'The JSON key file.' },
  token: { kind: 'server', label: 'Bearer token', description: 'Not needed if the server admits this network.' },
  proxyToken: { kind: 'server', label: 'Proxy token', description: 'For a server behind Google IAP.' },
};

const LIMITS: Record<Limit, Caption> = {
  timeoutSeconds: { label: 'Timeout', description: 'Seconds for one query.' },
  maxConcurrentQueries: { label: 'Concurrent queries', description: 'Further ones wait.' },
  memoryMiB: { label: 'Query memory', description: 'MiB for running queries.' },
  cacheMiB: { label: 'Cache', description: 'MiB for decoded series.' },
  maxRows: { label: 'Rows', description: 'In one answer.' },
  maxSeries: { label: 'Series', description: 'In one answer.' },
  maxAnswerMiB: { label: 'Answer size', description: 'MiB in one answer.' },
};

export function SettingsEditor(props: Props) {
  const styles = useStyles2(getStyles);
  const { jsonData, secureJsonFields } = props.options;
  const kind = sourceKind(jsonData.source);
  const set = (change: Settings) => props.onOptionsChange({ ...props.options, jsonData: { ...jsonData, ...change } });
  const text = (name: TextSetting) => ({
    id: `finelog-${name}`,
    value: jsonData[name] ?? '',
    onChange: (event: FormEvent<HTMLInputElement | HTMLTextAreaElement>) =>
      set({ [name]: event.currentTarget.value || undefined }),
  });
  // A stored secret stays in sight after the source changes, or it could never be removed.
  const secrets = entriesOf(SOURCE_SECRETS).filter(([name, secret]) => secret.kind === kind || secureJsonFields[name]);
  // The backend also trusts the certificate for workers, so it can be set with any kind of source.
  const showsCertificate = kind === 'server' || Boolean(jsonData.tlsCaCert);
  const workers = workerAddresses(jsonData);

  return (
    <div className={styles.page}>
      <section>
        <Heading>Telemetry</Heading>
        <Field
          label="Source"
          required
          description="A directory on Grafana's machine, an s3:// or gs:// bucket, or the http(s):// address of a Finelog server."
        >
          <Input {...text('source')} width={WIDTH} placeholder="/var/lib/finelog" />
        </Field>
        <Field label="Table" description="The table that metric queries read, which SQL knows as telemetry_v1.">
          <Input {...text('table')} width={WIDTH} placeholder="telemetry_v1.vllm" />
        </Field>
        <Field label="Lookback" description="How far before a time range to look for each series' previous sample.">
          <Input {...text('lookback')} width={16} placeholder="5m" />
        </Field>
      </section>

      {(secrets.length > 0 || showsCertificate) && (
        <section>
          <Heading>Access</Heading>
          {kind === 's3' && (
            <>
              <Field label="Region">
                <Input {...text('region')} width={WIDTH} placeholder="us-east-1" />
              </Field>
              <Field label="Endpoint" description="Only for a store other than Amazon S3, such as R2 or MinIO.">
                <Input {...text('endpoint')} width={WIDTH} placeholder="https://s3.example.com" />
              </Field>
            </>
          )}
          {secrets.map(([name, secret]) => (
            <SecretField key={name} {...props} {...secret} name={name} />
          ))}
          {showsCertificate && (
            <Field
              label="CA certificate"
              description="In PEM form, if a private authority signed the server's certificate."
            >
              <TextArea {...text('tlsCaCert')} rows={4} placeholder="-----BEGIN CERTIFICATE-----" />
            </Field>
          )}
        </section>
      )}

      <CollapsableSection
        label={<Heading bare>Limits</Heading>}
        isOpen={entriesOf(LIMITS).some(([name]) => limitText(jsonData, name) !== '')}
      >
        <div className={styles.limits}>
          {entriesOf(LIMITS).map(([name, caption]) => (
            <LimitField
              key={name}
              {...caption}
              name={name}
              value={limitText(jsonData, name)}
              onChange={(typed) => set({ [name]: toLimit(typed.trim()) })}
            />
          ))}
        </div>
      </CollapsableSection>

      <CollapsableSection
        label={<Heading bare>Workers</Heading>}
        isOpen={Boolean(workers.length || secureJsonFields.workerToken)}
      >
        <WorkersField workers={workers} onChange={(addresses) => set({ workers: addresses })} />
        <SecretField
          {...props}
          name="workerToken"
          label="Worker token"
          description="The workers' FINELOG_WORKER_TOKEN."
        />
      </CollapsableSection>
    </div>
  );
}

function Heading({ children, bare = false }: { children: string; bare?: boolean }) {
  const styles = useStyles2(getStyles);
  return (
    <div className={bare ? undefined : styles.heading}>
      <Text element="h3" variant="h4" color="maxContrast">
        {children}
      </Text>
    </div>
  );
}

function SecretField({
  options,
  onOptionsChange,
  name,
  label,
  description,
}: Props & Caption & { name: keyof Secrets }) {
  const { secureJsonData, secureJsonFields } = options;
  const store = (secret: string) =>
    onOptionsChange({
      ...options,
      secureJsonData: { ...secureJsonData, [name]: secret },
      secureJsonFields: { ...secureJsonFields, [name]: false },
    });
  const control = {
    id: `finelog-${name}`,
    isConfigured: Boolean(secureJsonFields[name]),
    value: secureJsonData?.[name] ?? '',
    onChange: (event: FormEvent<HTMLInputElement | HTMLTextAreaElement>) => store(event.currentTarget.value),
    onReset: () => store(''),
  };
  return (
    <Field label={label} description={description}>
      {name === 'serviceAccountKey' ? (
        <SecretTextArea {...control} rows={6} cols={56} />
      ) : (
        // Without this, a browser fills in the user's Grafana password.
        <SecretInput {...control} width={control.isConfigured ? WIDTH - 10 : WIDTH} autoComplete="new-password" />
      )}
    </Field>
  );
}

function LimitField(props: Caption & { name: Limit; value: string; onChange: (text: string) => void }) {
  const problem = limitProblem(props.value);
  return (
    <Field label={props.label} description={props.description} invalid={problem !== undefined} error={problem}>
      <Input
        id={`finelog-${props.name}`}
        inputMode="numeric"
        placeholder={String(DEFAULT_LIMITS[props.name])}
        value={props.value}
        onChange={(event) => props.onChange(event.currentTarget.value)}
      />
    </Field>
  );
}

function WorkersField({ workers, onChange }: { workers: string[]; onChange: (workers?: string[]) => void }) {
  const [draft, setDraft] = useState<string>();
  return (
    <Field
      label="Worker addresses"
      description="One per line. Large queries are spread over these gpx_finelog workers."
    >
      <TextArea
        id="finelog-workers"
        rows={3}
        placeholder="http://worker-1:7070"
        value={draft ?? workers.join('\n')}
        onBlur={() => setDraft(undefined)}
        onChange={({ currentTarget: { value } }) => {
          setDraft(value);
          const addresses = value.split(/[\s,]+/).filter(Boolean);
          onChange(addresses.length > 0 ? addresses : undefined);
        }}
      />
    </Field>
  );
}

function getStyles(theme: GrafanaTheme2) {
  return {
    page: css({
      display: 'grid',
      gap: theme.spacing(1),
      maxWidth: theme.spacing(WIDTH),
      marginBottom: theme.spacing(2),
    }),
    heading: css({ marginBottom: theme.spacing(2) }),
    limits: css({ display: 'grid', gridTemplateColumns: '1fr 1fr', columnGap: theme.spacing(2) }),
  };
}
