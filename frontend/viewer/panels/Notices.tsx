// The icons in a panel's header that hold its frames' notices, one per severity.
import { type SceneComponentProps, sceneGraph, SceneObjectBase } from '@grafana/scenes';
import { Icon, PanelChrome, Stack, Tooltip } from '@grafana/ui';
import React from 'react';

export class Notices extends SceneObjectBase {
  static Component = NoticesRenderer;
}

function NoticesRenderer({ model }: SceneComponentProps<Notices>) {
  const { data } = sceneGraph.getData(model).useState();
  const notices = (data?.series ?? []).flatMap((frame) => frame.meta?.notices ?? []);
  return (['error', 'warning', 'info'] as const).map((severity) => {
    const texts = [...new Set(notices.filter((notice) => notice.severity === severity).map(({ text }) => text))];
    const content = (
      <Stack direction="column">
        {texts.map((text) => (
          <div key={text}>{text}</div>
        ))}
      </Stack>
    );
    return (
      texts.length > 0 && (
        <Tooltip key={severity} content={content}>
          <PanelChrome.TitleItem>
            <Icon
              name={severity === 'info' ? 'document-info' : 'exclamation-triangle'}
              aria-label={`${severity}: ${texts.join(' ')}`}
            />
          </PanelChrome.TitleItem>
        </Tooltip>
      )
    );
  });
}
