// The preview's frame: a bar that says what this is, and the page that the URL names.
import { css } from '@emotion/css';
import { type GrafanaTheme2, ThemeContext } from '@grafana/data';
import { config, locationService } from '@grafana/runtime';
import { type EmbeddedScene, UrlSyncManager } from '@grafana/scenes';
import type { Dashboard } from '@grafana/schema';
import { Badge, Button, ErrorBoundaryAlert, GlobalStyles, PortalContainer, Tab, TabsBar, Text } from '@grafana/ui';
import React, { type ReactNode, useEffect, useState } from 'react';
import { toScene } from './dashboard';
import { linkTo } from './links';
import { toWorkbench } from './workbench';
import { type Plugin, PLUGIN_URL } from './plugin';
import { SettingsPage } from './SettingsPage';
import { useLocation } from './useLocation';

interface Page {
  path: string;
  title: string;
  content: ReactNode;
}

function Scene({ build }: { build: () => EmbeddedScene }) {
  const [scene] = useState(() => {
    const built = build();
    const sync = new UrlSyncManager({ updateUrlOnInit: false, createBrowserHistorySteps: true });
    sync.initSync(built);
    return { built, sync };
  });
  useEffect(
    () => locationService.getHistory().listen(() => scene.sync.handleNewLocation(locationService.getLocation())),
    [scene],
  );
  return <scene.built.Component model={scene.built} />;
}

function Tabs({ pages, shown }: { pages: Page[]; shown?: Page }) {
  useLocation();
  return pages.map((page) => (
    <Tab key={page.path} label={page.title} active={page === shown} href={linkTo(page.path)} />
  ));
}

export function App({ plugin, dashboards }: { plugin: Plugin; dashboards: Dashboard[] }) {
  const pages: Page[] = [
    ...dashboards.map((dashboard) => ({
      path: `/d/${dashboard.uid}`,
      title: (dashboard.title ?? '').replace(/^vLLM (.)/, (_, first: string) => first.toUpperCase()),
      content: <Scene build={() => toScene(dashboard)} />,
    })),
    { path: '/explore', title: 'Explore', content: <Scene build={() => toWorkbench('query')} /> },
    { path: '/variable', title: 'Variable', content: <Scene build={() => toWorkbench('variable')} /> },
    { path: '/annotation', title: 'Annotation', content: <Scene build={() => toWorkbench('annotation')} /> },
    { path: '/settings', title: 'Settings', content: <SettingsPage plugin={plugin} /> },
  ];
  const page = pages.find(({ path }) => `${location.pathname}/`.startsWith(`${path}/`)) ?? pages[0];
  const theme = config.theme2;
  const styles = getStyles(theme);
  const switchTheme = () => {
    const search = new URLSearchParams(location.search);
    search.set('theme', theme.isDark ? 'light' : 'dark');
    location.search = search.toString();
  };

  return (
    <ThemeContext.Provider value={theme}>
      <GlobalStyles />
      <header className={styles.header}>
        <img src={`${PLUGIN_URL}/img/logo.svg`} alt="" width={24} height={24} />
        <Text weight="medium">Finelog</Text>
        <Badge
          color="orange"
          text="Development preview"
          tooltip="The real plugin and Grafana's components, but not Grafana."
        />
        <TabsBar hideBorder className={styles.tabs}>
          <Tabs pages={pages} shown={page} />
        </TabsBar>
        <Button size="sm" variant="secondary" onClick={switchTheme}>
          {theme.isDark ? 'Light' : 'Dark'} theme
        </Button>
      </header>
      <main className={styles.main}>
        <ErrorBoundaryAlert>{page?.content}</ErrorBoundaryAlert>
      </main>
      <PortalContainer />
    </ThemeContext.Provider>
  );
}

function getStyles(theme: GrafanaTheme2) {
  return {
    header: css({
      display: 'flex',
      flexWrap: 'wrap',
      alignItems: 'center',
      gap: theme.spacing(0, 1),
      padding: theme.spacing(0, 2),
      background: theme.colors.background.primary,
      borderBottom: `1px solid ${theme.colors.border.weak}`,
    }),
    tabs: css({ flex: '1 1 auto', marginLeft: theme.spacing(2) }),
    main: css({ padding: theme.spacing(2) }),
  };
}
