// The time picker and the refresh button. They keep to the right edge on any line, because the picker opens leftwards.
import {
  type SceneComponentProps,
  SceneObjectBase,
  type SceneObjectState,
  SceneRefreshPicker,
  SceneTimePicker,
} from '@grafana/scenes';
import React from 'react';

interface State extends SceneObjectState {
  picker: SceneTimePicker;
  refresh: SceneRefreshPicker;
}

export class TimeControls extends SceneObjectBase<State> {
  static Component = TimeControlsRenderer;

  constructor(state?: Partial<State>) {
    super({
      picker: new SceneTimePicker({ isOnCanvas: true }),
      refresh: new SceneRefreshPicker({ isOnCanvas: true }),
      ...state,
    });
  }
}

function TimeControlsRenderer({ model }: SceneComponentProps<TimeControls>) {
  const { picker, refresh } = model.useState();
  return (
    <div style={{ display: 'flex', flexWrap: 'wrap', justifyContent: 'flex-end', gap: 8, marginLeft: 'auto' }}>
      <picker.Component model={picker} />
      <refresh.Component model={refresh} />
    </div>
  );
}
