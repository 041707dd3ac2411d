// Whether latencies come from single requests or from a histogram's buckets.
import { RadioButtonGroup } from '@grafana/ui';
import React from 'react';
import type { Basis } from '../query';
import { Labelled } from './layout';

const BASES: Array<{ label: string; value: Basis }> = [
  { label: 'Auto', value: 'auto' },
  { label: 'Buckets', value: 'buckets' },
  { label: 'Requests', value: 'requests' },
];

export function BasisField({ basis = 'auto', onChange }: { basis?: Basis; onChange: (basis?: Basis) => void }) {
  return (
    <Labelled label="Basis" tooltip="Auto is exact where single requests cover the selection, and else uses buckets.">
      <RadioButtonGroup
        options={BASES}
        value={basis}
        onChange={(next) => onChange(next === 'auto' ? undefined : next)}
      />
    </Labelled>
  );
}
