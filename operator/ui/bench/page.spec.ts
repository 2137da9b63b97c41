// Measures the page for `cargo xtask bench`, which judges the figures.
import { writeFileSync } from "node:fs";
import type { Page } from "@playwright/test";
import { nodes, problems, test, visit } from "../tests/page";

const OUTPUT = process.env.TOPO_OUTPUT;
const LOADS = 5;
const PAN_MS = 8000;

/** From the navigation's start until a frame with the map and the problems has been drawn. */
async function load(page: Page) {
  await page.goto("about:blank");
  await visit(page);
  await page.waitForFunction(
    () => document.querySelector(".frame canvas, .frame .node") && document.querySelector("aside tr"),
  );
  return page.evaluate(
    () =>
      new Promise<number>((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now())))),
  );
}

/** Drags the map in a circle, one step to a frame, while the page goes on updating. */
async function pan(page: Page) {
  const [x, y] = [500, 450];
  await page.mouse.move(x, y);
  await page.mouse.down();
  const rate = await page.evaluate(
    async ([x, y, duration]) => {
      let frames = 0;
      const start = performance.now();
      for (let time = 0; time < duration; time = performance.now() - start, frames++) {
        const place = {
          clientX: x + 250 * Math.sin(time / 400),
          clientY: y + 250 * (1 - Math.cos(time / 400)),
        };
        dispatchEvent(new MouseEvent("mousemove", { ...place, buttons: 1, view: window }));
        await new Promise(requestAnimationFrame);
      }
      return (1000 * frames) / (performance.now() - start);
    },
    [x, y, PAN_MS],
  );
  await page.mouse.up();
  return rate;
}

test("the page of a large cluster", async ({ page }) => {
  await page.setViewportSize({ width: 1280, height: 800 });
  const picture = async (name: string) => {
    for (const colorScheme of ["dark", "light"] as const) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${OUTPUT}/${name}-${colorScheme}.png` });
    }
  };
  const loads = [];
  while (loads.length < LOADS) loads.push(await load(page));
  await picture("cluster");
  const farFramesPerSecond = await pan(page);

  await visit(page, "?at=2000,2000,0.8");
  await nodes(page).first().waitFor();
  await picture("close");
  const nearFramesPerSecond = await pan(page);

  await problems(page).getByRole("link", { name: /^gpu-/ }).first().click();
  await page.getByRole("region", { name: /^Inside/ }).waitFor();
  await picture("node");
  await page.locator(".pods a").first().click();
  await page.locator(".one-pod").waitFor();
  await picture("pod");
  await visit(page, process.env.TOPO_JOB);
  await page.getByRole("region", { name: "Pods by rails" }).waitFor();
  await picture("job");
  let slowestViewMilliseconds = 0;
  for (const view of ["jobs", "nodes", "pods", "capacity", "fabric"]) {
    await visit(page, `?view=${view}`);
    await page.locator("tbody tr").first().waitFor();
    slowestViewMilliseconds = Math.max(slowestViewMilliseconds, await page.evaluate(() => performance.now()));
    await picture(view);
  }

  const usableMilliseconds = loads.sort((a, b) => a - b)[LOADS >> 1];
  writeFileSync(
    `${OUTPUT}/figures.json`,
    JSON.stringify({ usableMilliseconds, slowestViewMilliseconds, farFramesPerSecond, nearFramesPerSecond }),
  );
});
