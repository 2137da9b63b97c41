import { execFileSync } from "node:child_process";
import { type Locator, type Page, test as base, expect } from "@playwright/test";

export { expect };

/** What `kubectl topo ui` has printed. */
export const UI = new URL(process.env.TOPO_UI ?? "http://localhost");
/** The operator's own port. */
export const DIRECT = process.env.TOPO_DIRECT ?? "";

/** Fails a test in which the page throws, runs a user's markup, or loads anything from elsewhere. */
export const test = base.extend({
  page: async ({ page }, use) => {
    const offences: string[] = [];
    page.on("pageerror", (error) => offences.push(error.message));
    page.on("dialog", (dialog) => offences.push(dialog.message()));
    page.on(
      "console",
      (line) => line.text().includes("Content Security Policy") && offences.push(line.text()),
    );
    page.on(
      "request",
      (request) =>
        [UI.origin, DIRECT].includes(new URL(request.url()).origin) || offences.push(request.url()),
    );
    await use(page);
    expect(offences).toEqual([]);
  },
});

export const visit = (page: Page, query = "") => page.goto(`${UI.origin}/${query}${UI.hash}`);

export const kubectl = (...words: string[]) => execFileSync("kubectl", words).toString();

export const CLI = process.env.TOPO_CLI ?? "";

export const topo = (...words: string[]) => execFileSync(CLI, words).toString();

export const drawn = (page: Page, name: string | RegExp) =>
  page.getByRole("region", { name: "Map" }).getByLabel(name);

export const nodes = (page: Page) => drawn(page, /^Node \S+$/);

export const problems = (page: Page) => page.getByRole("complementary");

/** The value of one row of the card that is shown. */
export const row = (page: Page, name: string | RegExp) =>
  page
    .getByRole("tooltip")
    .locator("dt", { hasText: typeof name === "string" ? new RegExp(`^${name}$`) : name })
    .locator("+ dd");

/** A banner about late samples moves the map from under the pointer. A person would then point again. */
export const withCard = (pointAndRead: () => Promise<void>) =>
  expect(pointAndRead).toPass({ timeout: 150_000 });

/** The middle of a line's box need not be on the line, and another line may cover a part of it. */
export async function pointAtLine(line: Locator) {
  const { x, y } = await line.evaluate((group) => {
    const path = group.lastElementChild as SVGPathElement;
    const points = Array.from({ length: 50 }, (_, step) => {
      const { x, y } = path.getPointAtLength((path.getTotalLength() * step) / 50);
      const shown = new DOMPoint(x, y).matrixTransform(path.getScreenCTM() ?? undefined);
      return { x: Math.round(shown.x), y: Math.round(shown.y) };
    });
    const free = points.filter(({ x, y }) => document.elementFromPoint(x, y) === path);
    return free[free.length >> 1];
  });
  await line.page().mouse.move(x, y);
}

/** Waits until the map and `kubectl topo top` give every GPU the same state. */
export async function expectStatesOfTop(page: Page) {
  await expect(async () => {
    const [head = "", ...lines] = topo("top").trim().split("\n");
    const states = lines.map((line) => {
      const [node, gpu] = line.split(/ +/);
      return `GPU ${gpu} of ${node}: ${line.slice(head.indexOf("STATE"), head.indexOf("USE")).trim()}`.toLowerCase();
    });
    const labels = await drawn(page, /^GPU \d/).evaluateAll((all) => all.map((gpu) => gpu.ariaLabel ?? ""));
    expect(labels.map((label) => label.toLowerCase().replace(/( use)?(,.*)?$/, "")).sort()).toEqual(
      states.sort(),
    );
  }).toPass({ timeout: 60_000 });
}
