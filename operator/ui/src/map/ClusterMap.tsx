// Nodes as circles and GPUs as squares: elements while few are in the frame, and else a bitmap.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { type Address, adjust, open } from "../address";
import type { NodeOutline, Overview } from "../api/types";
import { counted } from "../format";
import { hideHint, showHint } from "../hint/HintLayer";
import { FarNodes } from "./FarNodes";
import { LeafGroups, byLeafGroup } from "./LeafGroups";
import { Legend } from "./Legend";
import { NearNode } from "./NearNode";
import { Rails } from "./Rails";
import { CELL, Grid, type Point } from "./geometry";
import { labels } from "./labels";
import { useSize, useViewport } from "./viewport";

const MOST_AS_ELEMENTS = 160;
/** From this scale on, there is room for a node's links and its GPUs' numbers. */
const DETAILED = 0.75;
/** Where a user zooms in, a node's place must not depend on the window. */
const FIXED_SHAPE = { width: 4, height: 3 };
const ZOOM_STEP = 1.6;

const hasProblem = ({ troubled, gpus }: NodeOutline) =>
  troubled || gpus.some((gpu) => !gpu.outside && (gpu.warned || gpu.state === "abnormal"));

export function ClusterMap({ overview, address }: { overview: Overview; address: Address }) {
  const element = useRef<HTMLDivElement>(null);
  const frame = useSize(element);
  const onlyProblems = address.only === "problems";
  const nodes = useMemo(
    () => byLeafGroup(onlyProblems ? overview.nodes.filter(hasProblem) : overview.nodes),
    [overview, onlyProblems],
  );
  const captions = useMemo(() => labels(overview.nodes.map(({ name }) => name)), [overview]);
  const grid = useMemo(
    () => new Grid(nodes.length, nodes.length > MOST_AS_ELEMENTS ? FIXED_SHAPE : frame),
    [nodes.length, frame],
  );
  const { view, centreOn, zoomBy, fit } = useViewport(element, grid, frame);
  const onMap = ({ x, y }: Point) => ({ x: (x - view.x) / view.k, y: (y - view.y) / view.k });
  const room = (frame.width * frame.height) / (CELL.width * CELL.height * view.k ** 2);
  const isNear = Math.min(room, nodes.length) <= MOST_AS_ELEMENTS;
  const shown = isNear ? grid.within(onMap({ x: 0, y: 0 }), onMap({ x: frame.width, y: frame.height })) : [];

  // Tab reaches one node with its GPUs and links, and the arrow keys choose which.
  const [cursor, setCursor] = useState({ position: 0, wasMoved: false });
  // The focus moves before the next key comes, however slow the paint is.
  useLayoutEffect(() => {
    if (cursor.wasMoved)
      element.current?.querySelector<SVGElement>(".outline[tabindex='0']")?.focus({ preventScroll: true });
  }, [cursor]);
  useLayoutEffect(() => {
    if (document.activeElement === document.body)
      element.current?.focus({ preventScroll: true, focusVisible: false } as FocusOptions);
  }, []);
  const current = shown.includes(cursor.position) ? cursor.position : (shown[0] ?? cursor.position);
  const press = (event: KeyboardEvent) => {
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -grid.columns, ArrowDown: grid.columns }[event.key];
    const zooming = {
      "+": () => zoomBy(ZOOM_STEP),
      "=": () => zoomBy(ZOOM_STEP),
      "-": () => zoomBy(1 / ZOOM_STEP),
      "0": fit,
    }[event.key];
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    // The node that has the focus may leave the frame.
    if (zooming) element.current?.focus();
    zooming?.();
    if (!step) return;
    event.preventDefault();
    const wanted = isNear && event.target !== element.current ? current + step : current;
    const position = nodes[wanted] ? wanted : current;
    if (!isNear || shown.length < nodes.length) centreOn(grid.centre(position), isNear ? view.k : 1);
    setCursor({ position, wasMoved: true });
  };
  const nodeUnder = (event: MouseEvent) => {
    const { left = 0, top = 0 } = element.current?.getBoundingClientRect() ?? {};
    const point = onMap({ x: event.clientX - left, y: event.clientY - top });
    return nodes[grid.within(point, point)[0] ?? -1]?.name;
  };
  const far = {
    onMouseMove: (event: MouseEvent) => {
      const node = nodeUnder(event);
      if (node && !event.buttons) showHint({ kind: "node", node }, event);
      else hideHint();
    },
    onMouseLeave: hideHint,
    onClick: (event: MouseEvent) => {
      const node = nodeUnder(event);
      if (node) open({ node });
    },
  };

  const isDetailed = view.k >= DETAILED;
  const drawing = useMemo(
    () => (
      <>
        <LeafGroups nodes={nodes} grid={grid} shown={shown} />
        {shown.map((position) => {
          const node = nodes[position];
          return (
            node && (
              <NearNode
                key={node.name}
                node={node}
                caption={captions.get(node.name) ?? node.name}
                wiring={overview.wirings[node.wiring]}
                centre={grid.centre(position)}
                isDetailed={isDetailed}
                isCurrent={position === current}
              />
            )
          );
        })}
        <Rails overview={overview} nodes={nodes} grid={grid} shown={shown} current={current} />
      </>
    ),
    [overview, nodes, grid, shown.join(), isDetailed, current],
  );
  return (
    <section class="map" aria-label="Map">
      <div class="tools">
        <strong>{counted(overview.nodes.length, "node")}</strong>
        <Legend overview={overview} />
        <label>
          <input
            type="checkbox"
            checked={onlyProblems}
            onChange={(event) => adjust({ only: event.currentTarget.checked ? "problems" : null, at: null })}
          />
          Only with problems
        </label>
        <span class="buttons">
          <button aria-label="Zoom out" onClick={() => zoomBy(1 / ZOOM_STEP)}>
            −
          </button>
          <button aria-label="Zoom in" onClick={() => zoomBy(ZOOM_STEP)}>
            +
          </button>
          <button onClick={fit}>Fit</button>
        </span>
      </div>
      <div
        ref={element}
        class="frame"
        role="application"
        aria-label="Nodes. Arrow keys choose one, Enter opens it, and plus and minus zoom."
        tabIndex={0}
        onKeyDown={press}
        {...(!isNear && far)}
      >
        {isNear ? (
          <svg
            width={grid.size.width * view.k}
            height={grid.size.height * view.k}
            style={{ transform: `translate(${Math.round(view.x)}px, ${Math.round(view.y)}px)` }}
          >
            <g transform={`scale(${view.k})`}>{drawing}</g>
          </svg>
        ) : (
          <FarNodes nodes={nodes} grid={grid} view={view} />
        )}
        {nodes.length === 0 && <p class="notice">No node has a problem.</p>}
      </div>
    </section>
  );
}
