// The plugin's settings editor with Grafana's "Save & test" under it. A test answers for Grafana's server.
import type { DataSourceSettings } from '@grafana/data';
import { getDataSourceSrv } from '@grafana/runtime';
import { Alert, Button } from '@grafana/ui';
import React, { useEffect, useState } from 'react';
import { messageOf } from '../../src/resources';
import type { Plugin } from '../../viewer/plugin';
import { request } from '../../viewer/request';
import { DATASOURCE } from '../../viewer/services';

const url = `/api/datasources/uid/${DATASOURCE.uid}`;

function failure(error: unknown) {
  return { status: 'error', message: messageOf(error) };
}

export function SettingsPage({ plugin }: { plugin: Plugin }) {
  const [options, setOptions] = useState<DataSourceSettings>();
  const [outcome, setOutcome] = useState<{ status: string; message: string }>();
  useEffect(() => {
    request<DataSourceSettings>({ url }).then(
      ({ data }) => setOptions(data),
      (error) => setOutcome(failure(error)),
    );
  }, []);

  const saveAndTest = async () => {
    setOutcome(undefined);
    try {
      setOptions((await request<DataSourceSettings>({ url, method: 'PUT', data: options })).data);
      setOutcome(await (await getDataSourceSrv().get()).testDatasource());
    } catch (error) {
      setOutcome(failure(error));
    }
  };

  const { ConfigEditor } = plugin.components;
  return (
    <>
      {ConfigEditor && options && <ConfigEditor options={options} onOptionsChange={setOptions} />}
      {outcome && <Alert severity={outcome.status === 'success' ? 'success' : 'error'} title={outcome.message} />}
      <Button disabled={options === undefined} onClick={saveAndTest}>
        Save &amp; test
      </Button>
    </>
  );
}
