// A button that says what the source holds, and leads to the licences of the code in these pages.
import { getDataSourceSrv } from '@grafana/runtime';
import { Button, Text, TextLink, Toggletip } from '@grafana/ui';
import React, { useEffect, useState } from 'react';
import { messageOf } from '../src/resources';

function Health() {
  const [health, setHealth] = useState({ status: 'pending', message: 'Reading the source…' });
  useEffect(() => {
    getDataSourceSrv()
      .get()
      .then((datasource) => datasource.testDatasource())
      .then(setHealth, (error) => setHealth({ status: 'error', message: messageOf(error) }));
  }, []);
  return (
    <Text element="p" role="status" color={health.status === 'error' ? 'error' : 'primary'}>
      {health.message}
    </Text>
  );
}

export function About() {
  const licences = (
    <TextLink href="/public/THIRD-PARTY-NOTICES.txt" external variant="bodySmall">
      Third-party licences
    </TextLink>
  );
  return (
    <Toggletip title="This source" content={<Health />} footer={licences} placement="bottom-end">
      <Button size="sm" variant="secondary" icon="info-circle">
        About
      </Button>
    </Toggletip>
  );
}
