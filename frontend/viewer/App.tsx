// The viewer's frame: a bar of tabs, and the page that the address names.
import { css } from '@emotion/css';
import { type GrafanaTheme2, ThemeContext } from '@grafana/data';
import { config } from '@grafana/runtime';
import { Alert, Button, ErrorBoundaryAlert, GlobalStyles, PortalContainer, Tab, TabsBar, Text } from '@grafana/ui';
import React, { type ReactNode, useEffect } from 'react';
import { About } from './About';
import { linkTo } from './links';
import type { Span } from './openingRange';
import { PLUGIN_URL } from './plugin';
import { useLocation } from './useLocation';

export interface Page {
  path: string;
  title: string;
  /** `span` is that of the source's samples, if the page is to choose its own time range. */
  content: (span?: Span) => ReactNode;
}

function Tabs({ pages, shown }: { pages: Page[]; shown?: Page }) {
  useLocation();
  return pages.map((page) => (
    <Tab key={page.path} label={page.title} active={page === shown} href={linkTo(page.path)} />
  ));
}

export function App({ pages, span, problem }: { pages: Page[]; span?: Span; problem?: string }) {
  const { pathname } = location;
  const page = pathname === '/' ? pages[0] : pages.find(({ path }) => `${pathname}/`.startsWith(`${path}/`));
  useEffect(() => {
    document.title = `${page?.title ?? 'Not found'} - Finelog`;
  }, [page]);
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
        <TabsBar hideBorder className={styles.tabs}>
          <Tabs pages={pages} shown={page} />
        </TabsBar>
        <About />
        <Button size="sm" variant="secondary" onClick={switchTheme}>
          {theme.isDark ? 'Light' : 'Dark'} theme
        </Button>
      </header>
      <main className={styles.main}>
        {problem && (
          <Alert severity="warning" title="No samples of vLLM could be read">
            {problem}
          </Alert>
        )}
        {page === undefined && <Alert title={`There is no dashboard at ${pathname}`}>Choose one of the tabs.</Alert>}
        <ErrorBoundaryAlert>{page?.content(span)}</ErrorBoundaryAlert>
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
