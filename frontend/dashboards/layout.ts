// Lays panels out on Grafana's grid, and wraps them in a dashboard that links to the others.
import {
  type AnnotationQuery,
  type Dashboard,
  DashboardCursorSync,
  type DashboardLink,
  type GridPos,
  type Panel,
  type RowPanel,
  type VariableModel,
} from '@grafana/schema';
import type { Filter } from '../src/query';
import type { Draft } from './panels';
import { DATASOURCE } from './queries';

const COLUMNS = 24;

/** Grafana migrates older schemas forward, so this must not be newer than the oldest supported release's. */
const SCHEMA_VERSION = 39;

const PAGES = {
  fleet: { title: 'vLLM fleet', link: 'Fleet' },
  serve: { title: 'vLLM serve', link: 'Serve' },
  details: { title: 'vLLM serve details', link: 'Details' },
  requests: { title: 'vLLM requests', link: 'Requests' },
  compare: { title: 'vLLM compare', link: 'Compare' },
};
export type Page = keyof typeof PAGES;

type Line = { height: number; panels: Draft[] };
export type Section = {
  title?: string;
  collapsed?: boolean;
  /** A panel to the left of the lines, as tall as all of them. */
  beside?: Draft;
  lines: Line[];
};

type Contents = {
  description: string;
  from: string;
  variables: VariableModel[];
  /** The filters of every query that doesn't bring its own. */
  selection: Filter[];
  annotations?: AnnotationQuery[];
  sections: Section[];
};

const uid = (page: string): string => `finelog-vllm-${page}`;

export const address = (page: string): string => `/d/${uid(page)}`;

export const line = (height: number, ...panels: Draft[]): Line => ({ height, panels });

export function dashboard(page: Page, contents: Contents): Dashboard {
  return {
    uid: uid(page),
    title: PAGES[page].title,
    description: contents.description,
    tags: ['vllm', 'finelog'],
    schemaVersion: SCHEMA_VERSION,
    editable: true,
    graphTooltip: DashboardCursorSync.Crosshair,
    time: { from: contents.from, to: 'now' },
    links: linksFrom(page),
    templating: { list: contents.variables },
    annotations: { list: contents.annotations ?? [] },
    panels: place(contents.sections, contents.selection),
  };
}

function linksFrom(page: Page): DashboardLink[] {
  return Object.entries(PAGES)
    .filter(([other]) => other !== page)
    .map(([other, { title, link }]) => ({
      type: 'link',
      title: link,
      tooltip: title,
      url: address(other),
      icon: 'dashboard',
      keepTime: true,
      includeVars: true,
      asDropdown: false,
      targetBlank: false,
      tags: [],
    }));
}

function place(sections: Section[], selection: Filter[]): Array<Panel | RowPanel> {
  const placed: Array<Panel | RowPanel> = [];
  let id = 1;
  let y = 0;
  for (const section of sections) {
    const { title, collapsed = false } = section;
    const row = title && {
      type: 'row' as const,
      id: id++,
      title,
      collapsed,
      gridPos: { x: 0, y: y++, w: COLUMNS, h: 1 },
    };
    const panels = positions(section, y).map(([draft, gridPos]) => finish(draft, id++, gridPos, selection));
    if (row) {
      placed.push({ ...row, panels: collapsed ? panels : [] });
    }
    if (!collapsed) {
      placed.push(...panels);
      y += height(section);
    }
  }
  return placed;
}

const height = (section: Section): number => section.lines.reduce((sum, line) => sum + line.height, 0);

function positions(section: Section, top: number): Array<[Draft, GridPos]> {
  const left = section.beside?.width ?? 0;
  const found: Array<[Draft, GridPos]> = section.beside
    ? [[section.beside, { x: 0, y: top, w: left, h: height(section) }]]
    : [];
  let y = top;
  for (const line of section.lines) {
    const taken = line.panels.reduce((sum, panel) => sum + (panel.width ?? 0), left);
    const share = (COLUMNS - taken) / line.panels.filter((panel) => !panel.width).length;
    let x = left;
    for (const panel of line.panels) {
      const w = panel.width ?? share;
      found.push([panel, { x, y, w, h: line.height }]);
      x += w;
    }
    y += line.height;
  }
  return found;
}

function finish({ queries, width, ...panel }: Draft, id: number, gridPos: GridPos, selection: Filter[]): Panel {
  const targets = queries.map((query, index) => ({
    refId: String.fromCharCode('A'.charCodeAt(0) + index),
    ...query,
    filters: query.filters ?? selection,
  }));
  return { id, gridPos, datasource: DATASOURCE, ...panel, targets };
}
