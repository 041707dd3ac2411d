// The plugin as Grafana loads it.
import { DataSourcePlugin } from '@grafana/data';
import { DataSource } from './datasource';
import { QueryEditor } from './editors/QueryEditor';
import { QueryHelp } from './editors/QueryHelp';
import { SettingsEditor } from './editors/SettingsEditor';
import type { SavedQuery } from './query';
import type { Secrets, Settings } from './settings';

export const plugin = new DataSourcePlugin<DataSource, SavedQuery, Settings, Secrets>(DataSource)
  .setConfigEditor(SettingsEditor)
  .setQueryEditor(QueryEditor)
  .setQueryEditorHelp(QueryHelp);
