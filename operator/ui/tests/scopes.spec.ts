import type { Page } from "@playwright/test";
import { drawn, expect, expectStatesOfTop, nodes, problems, test, topo, visit } from "./page";

async function find(page: Page, words: string, choice: string | RegExp) {
  await expect(nodes(page).first()).toBeVisible();
  await page.keyboard.press("/");
  await page.keyboard.type(words);
  await expect(page.getByRole("listbox").getByRole("option", { selected: true })).toHaveText(choice);
  await page.keyboard.press("Enter");
}

test("the cluster has every GPU in its state, and the worst problem first", async ({ page }) => {
  await visit(page);
  await expect(nodes(page)).toHaveCount(3);
  await expect(page.getByLabel("Legend")).toContainText(
    /High use 11.*Low use 2.*Free 9.*Abnormal 1.*No data 0.*Not offered 1/,
  );
  await expect(drawn(page, "GPU 2 of h100-1: Abnormal")).toBeVisible();
  await expect(problems(page).getByRole("row").nth(1)).toContainText(/Gpu.*four-pairs.*h100-1/);
  await expect(problems(page)).toContainText("RailsDiffer");
  await expect(problems(page)).toContainText("GpuLagging");
  expect(page.url()).not.toContain("token");
});

test("the page and the CLI agree on every state and finding", async ({ page }) => {
  await visit(page);
  await expectStatesOfTop(page);
  await expect(problems(page).getByRole("row").filter({ hasText: "Xid 48" })).toHaveText([/GpuXid GPU 2/]);
  const subjects = [
    ["job", "tune", "?namespace=default&job=job-tune"],
    ["pod", "four-pairs", "?namespace=default&pod=four-pairs"],
  ] as const;
  for (const [kind, name, scope] of subjects) {
    const { findings }: { findings: Record<string, string>[] } = JSON.parse(
      topo(kind, name, "--output=json"),
    ).status;
    const serious = findings.filter(({ severity }) => severity !== "info");
    expect(serious).not.toEqual([]);
    await visit(page, scope);
    for (const { message = "" } of serious) await expect(problems(page)).toContainText(message);
  }
});

test("a pod's chip tells its own alignment from its job's, and only links with traffic are in use", async ({
  page,
}) => {
  await visit(page, "?node=mi300x-2");
  await expect(page.getByRole("list", { name: "Pods" })).toContainText(
    /tune-\d-\w+Alignedjob job-tune Misaligned/,
  );
  await expect(drawn(page, "xGMI from GPU 4 to GPU 5")).toHaveClass(/busy/);
  await expect(drawn(page, "xGMI from GPU 6 to GPU 7")).not.toHaveClass(/busy/);
});

test("a kind in front, an instance ID and a quick Enter all find their thing", async ({ page }) => {
  await visit(page);
  for (const [query, address] of [
    ["node/h100", "node=h100-1"],
    ["pod/one", "pod=one-pair"],
    ["I-0ABC", "node=mi300x-1"],
  ] as const) {
    await page.getByRole("combobox", { name: /^Find/ }).fill(query);
    await page.keyboard.press("Enter");
    await expect(page).toHaveURL(new RegExp(`${address}$`));
  }
});

test("a link opened in a new tab stays signed in, and the way back keeps the theme", async ({
  page,
  context,
}) => {
  await visit(page);
  await page.getByRole("link", { name: "Nodes" }).click();
  await page.getByLabel("Theme").selectOption("dark");
  const other = await context.newPage();
  await other.goto(page.url());
  await expect(other.getByRole("heading", { name: "3 nodes" })).toBeVisible();
  await page.goBack();
  await expect(nodes(page)).toHaveCount(3);
  await expect(page.locator("html")).toHaveAttribute("data-theme", "dark");
});

test("a node lists its devices' faults", async ({ page }) => {
  await visit(page, "?node=h100-1");
  await expect(page.getByRole("table", { name: "Fault history" }).getByRole("row").nth(1)).toContainText(
    /GPU 2.*GpuXid.*Xid 48.*It goes on.*A GPU reset/,
  );
});

test("a job is a grid of pods by rails, with its odd one marked", async ({ page }) => {
  await visit(page);
  await find(page, "TUNE", "job default/job-tune");
  await expect(page).toHaveURL(/\?namespace=default&job=job-tune$/);
  await expect(nodes(page)).toHaveCount(2);
  const grid = page.getByRole("region", { name: "Pods by rails" });
  await expect(grid).toContainText("Misaligned");
  await expect(grid.getByRole("rowheader")).toHaveCount(2);
  expect(await grid.getByRole("columnheader").count()).toBeGreaterThan(3);
  const lagging = grid.getByRole("group", { name: /GpuLagging/ });
  await expect(lagging).toHaveCount(1);
  await expect(lagging.locator(".use")).toHaveAttribute("d", /^M[^L]+(L[^L]+){2,}$/);

  await visit(page, "?namespace=default&job=job-train");
  await expect(grid.getByRole("columnheader")).toHaveText(["Index", "Rail 4", "Rail 5"]);
  await expect(grid.getByRole("group", { name: /High use$/ })).toHaveCount(4);
  await expect(problems(page)).toContainText("Nothing is known to be wrong here.");
});

test("a node opens into its inside, with each finding at its place", async ({ page }) => {
  await visit(page);
  await find(page, "h100", "node h100-1");
  const inside = page.getByRole("region", { name: "Inside h100-1" });
  await expect(inside.getByRole("heading", { name: /^Socket/ })).toHaveCount(2);
  const branch = inside
    .getByLabel("NUMA node 0")
    .getByLabel(/^PCIe switch/)
    .filter({ hasText: "GPU 2" })
    .first();
  await expect(branch.getByLabel("GPU 2", { exact: true }).getByLabel("error")).toHaveCount(1);
  await expect(branch).toContainText(/mlx5_\d+.*rail 2/);
  await expect(inside.getByLabel("error")).toHaveCount(1);
  await expect(inside.getByText("NVMe drive").first()).toBeVisible();
  await expect(inside.getByLabel("CPU slices").getByTitle("default/four-pairs")).toHaveCount(4);
});

test("a pod's share stands out on its node, and the way back works", async ({ page }) => {
  await visit(page);
  await find(page, "one-", "pod default/one-pair");
  await expect(page.locator(".device.chosen")).toHaveCount(2);
  await expect(page.locator(".gpu.outside")).toHaveCount(7);
  await page.reload();
  await expect(page).toHaveTitle("one-pair · Topo");
  await page.goBack();
  await expect(nodes(page)).toHaveCount(3);
});

test("the keyboard alone reaches a node, its GPUs and its inside", async ({ page }) => {
  await visit(page);
  await expect(page.getByRole("application")).toBeFocused();
  await page.keyboard.press("Tab");
  await page.keyboard.press("ArrowRight");
  await expect(drawn(page, "Node mi300x-1")).toBeFocused();
  await expect(page.getByRole("tooltip")).toContainText("Instance ID");
  await page.keyboard.press("Tab");
  await expect(page.getByRole("tooltip")).toContainText("GPU 0 of mi300x-1");
  for (let gpu = 0; gpu < 8; gpu++) await page.keyboard.press("Tab");
  await expect(page.getByRole("tooltip")).toContainText("xGMI from GPU 0 to GPU 1");
  await page.keyboard.press("Escape");
  await expect(page.getByRole("tooltip")).toBeHidden();
  await page.keyboard.press("Enter");
  await expect(page).toHaveURL(/\?node=mi300x-1$/);
});

test("keys that come before the first paint are not lost", async ({ page }) => {
  await page.addInitScript(() => {
    const observer = new MutationObserver(() => {
      const first = document.querySelector<SVGElement>(".outline[tabindex='0']");
      if (!first) return;
      observer.disconnect();
      first.focus();
      first.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
    });
    observer.observe(document, { childList: true, subtree: true });
  });
  await visit(page);
  await expect(drawn(page, "Node mi300x-1")).toBeFocused();
  await expect(page.getByRole("tooltip")).toContainText("mi300x-1");
});

test("the theme and the place on the map last through a reload", async ({ page }) => {
  await visit(page);
  const look = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const place = async () => Math.round(((await drawn(page, "Node mi300x-1").boundingBox())?.width ?? 0) / 10);
  const [light, fitted] = [await look(), await place()];
  await page.getByLabel("Theme").selectOption("dark");
  await page.getByLabel("Zoom out").click();
  await expect.poll(place).toBeLessThan(fitted);
  const zoomed = await place();
  await page.reload();
  await expect.poll(place).toBe(zoomed);
  expect(await look()).not.toBe(light);
});

test("the nodes of a leaf group lie together under its name", async ({ page }) => {
  await page.route("**/overview*", async (route) => {
    const overview = await (await route.fetch()).json();
    ["leaf-10", "leaf-9", "leaf-10"].forEach((group, at) => (overview.nodes[at].leafGroup = group));
    await route.fulfill({ json: overview });
  });
  await visit(page);
  await expect(page.locator(".leaf-groups text").first()).toHaveText("leaf-9");
  await expect(page.locator(".leaf-groups rect")).toHaveCount(1);
  await expect(drawn(page, /^Node \S+$/).first()).toHaveAttribute("aria-label", "Node mi300x-1");
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("among thousands of nodes, the sick one can be picked out", async ({ page }) => {
  await page.route("**/overview*", async (route) => {
    const overview = await (await route.fetch()).json();
    const gpus = Array(8).fill({ state: "high" });
    const others = Array.from({ length: 3000 }, (_, number) => ({
      name: `other-${number}`,
      wiring: 0,
      gpus,
    }));
    await route.fulfill({ json: { ...overview, nodes: [...overview.nodes, ...others] } });
  });
  await visit(page);
  const corner = await page.locator("canvas").boundingBox();
  await page.mouse.move((corner?.x ?? 0) + 6, (corner?.y ?? 0) + 6);
  await expect(page.getByRole("tooltip")).toContainText("8 × H100");
  await page.getByLabel("Only with problems").check();
  await expect(drawn(page, /^Node h100-1$/)).toBeVisible();
  await expect(drawn(page, /^Node other-/)).toHaveCount(0);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});
