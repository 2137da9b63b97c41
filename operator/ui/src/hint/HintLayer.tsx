// The one card that explains what is under the pointer or has the focus.
import { type Dispatch, type StateUpdater, useLayoutEffect, useRef, useState } from "preact/hooks";
import { Card, type Subject } from "./cards";

const GAP = 14;

interface Hint {
  subject: Subject;
  /** What the card keeps clear of. */
  anchor: DOMRect;
  /** The card goes when this does. */
  element: Element;
}

let show: Dispatch<StateUpdater<Hint | undefined>> = () => {};
let described: Element | undefined;

export const hideHint = (): void => show(undefined);

export const showHint = (subject: Subject, event: MouseEvent): void =>
  show({
    subject,
    anchor: new DOMRect(event.clientX, event.clientY),
    element: event.currentTarget as Element,
  });

/** The attributes that give an element its card. */
export const hinted = (subject: Subject) => ({
  "aria-describedby": "hint",
  // Each time the element is drawn, its open card gets the new facts.
  ref: (element: Element | null) => {
    if (element && element === described)
      show((hint) => (hint?.element === element ? { ...hint, subject } : hint));
  },
  onMouseEnter: (event: MouseEvent) => showHint(subject, event),
  onMouseLeave: hideHint,
  onFocus: ({ target }: FocusEvent) => {
    const element = target as Element;
    show({ subject, anchor: element.getBoundingClientRect(), element });
  },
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
    described = hint?.element;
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
    // An element that is removed gets no event.
    const removal = new MutationObserver(() => hint.element.isConnected || hideHint());
    removal.observe(document.body, { childList: true, subtree: true });
    return () => [observer, removal].forEach((each) => each.disconnect());
  }, [hint]);
  return hint ? (
    <div id="hint" role="tooltip" ref={card}>
      <Card subject={hint.subject} />
    </div>
  ) : null;
}
