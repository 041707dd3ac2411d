// What a panel shows in place of an empty answer: why the query failed, or else a text.
import { LoadingState, type PanelData } from '@grafana/data';
import { Stack, Text } from '@grafana/ui';
import React from 'react';

export function NoData({ data, text = 'No data' }: { data: PanelData; text?: string }) {
  const error = data.errors?.[0] ?? data.error;
  return (
    <Stack height="100%" alignItems="center" justifyContent="center">
      {data.state === LoadingState.Error ? (
        <Text color="error" textAlignment="center" element="p" data-testid="failure">
          {error?.message || 'The query failed'}
        </Text>
      ) : (
        <Text color="secondary" textAlignment="center" element="p" data-testid="no-data">
          {data.state === LoadingState.Loading ? '' : text}
        </Text>
      )}
    </Stack>
  );
}
