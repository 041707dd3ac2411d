// Asks before something ready-made takes the place of the user's own work.
import { ConfirmModal } from '@grafana/ui';
import React from 'react';

interface Props {
  what: 'SQL' | 'query';
  children: string;
  onConfirm: () => void;
  onDismiss: () => void;
}

export function ConfirmReplacement({ what, children, ...answers }: Props) {
  return <ConfirmModal isOpen title={`Replace your ${what}?`} body={children} confirmText="Replace" {...answers} />;
}
