// Panning and zooming. The address keeps where the user has gone, as `x,y,k` of the frame's middle.
import { select } from "d3-selection";
import { type D3ZoomEvent, zoom, zoomIdentity } from "d3-zoom";
import type { RefObject } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { adjust, currentAddress } from "../address";
import { hideHint } from "../hint/HintLayer";
import type { Grid, Point, Size, View } from "./geometry";

const LARGEST = 5;

export function useSize(element: RefObject<HTMLElement | null>): Size {
  const [size, setSize] = useState({ width: 1, height: 1 });
  useLayoutEffect(() => {
    const frame = element.current;
    if (!frame) return;
    const measure = () => setSize({ width: frame.clientWidth || 1, height: frame.clientHeight || 1 });
    measure();
    const observer = new ResizeObserver(measure);
    observer.observe(frame);
    return () => observer.disconnect();
  }, [element]);
  return size;
}

export function useViewport(element: RefObject<HTMLElement | null>, grid: Grid, frame: Size) {
  const [view, setView] = useState<View>(() => grid.fit(frame));
  const behaviour = useMemo(() => zoom<HTMLElement, unknown>(), []);
  const apply = ({ x, y, k }: View) => {
    if (element.current) behaviour.transform(select(element.current), zoomIdentity.translate(x, y).scale(k));
  };
  const around = ({ x, y }: Point, k: number): View => ({
    k,
    x: frame.width / 2 - k * x,
    y: frame.height / 2 - k * y,
  });
  const middle = ({ x, y, k }: View): Point => ({
    x: (frame.width / 2 - x) / k,
    y: (frame.height / 2 - y) / k,
  });
  const remember = (view: View) => {
    const { x, y } = middle(view);
    adjust({ at: `${Math.round(x)},${Math.round(y)},${view.k.toPrecision(3)}` }, { quietly: true });
  };
  const smallest = grid.fit(frame).k / 2;

  useLayoutEffect(() => {
    if (!element.current) return;
    type Zooming = D3ZoomEvent<HTMLElement, unknown>;
    let hasMoved = false;
    behaviour
      .scaleExtent([smallest, LARGEST])
      .clickDistance(4)
      .on("zoom", ({ transform, sourceEvent }: Zooming) => {
        hasMoved = Boolean(sourceEvent);
        if (hasMoved) hideHint();
        setView(transform);
      })
      .on("end", ({ transform }: Zooming) => hasMoved && remember(transform));
    select(element.current).call(behaviour).on("dblclick.zoom", null);
    const [x = NaN, y = NaN, k = NaN] = currentAddress().at?.split(",").map(Number) ?? [];
    apply(Number.isFinite(x + y) && k > 0 && k <= LARGEST ? around({ x, y }, k) : grid.fit(frame));
  }, [grid.columns, grid.rows, frame.width, frame.height]);

  const centreOn = (point: Point, k: number) => {
    const next = around(point, Math.max(smallest, Math.min(LARGEST, k)));
    apply(next);
    remember(next);
  };
  return {
    view,
    centreOn,
    zoomBy: (factor: number) => centreOn(middle(view), view.k * factor),
    fit: () => {
      adjust({ at: null }, { quietly: true });
      apply(grid.fit(frame));
    },
  };
}
