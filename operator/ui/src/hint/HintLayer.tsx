// The one card that explains what is under the pointer or has the focus.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Card, type Subject } from "./cards";

const GAP = 14;

interface Hint {
  subject: Subject;
  /** What the card keeps clear of. */
  anchor: DOMRect;
}

let show: (hint?: Hint) => void = () => {};

export const hideHint = (): void => show();

export const showHint = (subject: Subject, event: MouseEvent): void =>
  show({ subject, anchor: new DOMRect(event.clientX, event.clientY) });

/** The attributes that give an element its card. */
export const hinted = (subject: Subject) => ({
  "aria-describedby": "hint",
  onMouseEnter: (event: MouseEvent) => showHint(subject, event),
  onMouseLeave: hideHint,
  onFocus: ({ target }: FocusEvent) => show({ subject, anchor: (target as Element).getBoundingClientRect() }),
  onBlur: hideHint,
});

export function HintLayer() {
  const [hint, setHint] = useState<Hint>();
  const card = useRef<HTMLDivElement>(null);
  // An element can get the focus before the first paint, which a plain effect waits for.
  useLayoutEffect(() => {
    show = setHint;
    const dismiss = (event: KeyboardEvent) => event.key === "Escape" && hideHint();
    addEventListener("keydown", dismiss);
    return () => removeEventListener("keydown", dismiss);
  }, []);
  useLayoutEffect(() => {
    const element = card.current;
    if (!hint || !element) return;
    const place = () => {
      const [{ left, right, top }, width] = [hint.anchor, element.offsetWidth];
      element.style.left = `${Math.max(0, right + GAP + width < innerWidth ? right + GAP : left - GAP - width)}px`;
      element.style.top = `${Math.max(0, Math.min(top + GAP, innerHeight - element.offsetHeight - GAP))}px`;
    };
    place();
    // It grows when its figures arrive.
    const observer = new ResizeObserver(place);
    observer.observe(element);
    return () => observer.disconnect();
  }, [hint]);
  return hint ? (
    <div id="hint" role="tooltip" ref={card}>
      <Card subject={hint.subject} />
    </div>
  ) : null;
}
