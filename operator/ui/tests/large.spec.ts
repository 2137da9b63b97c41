// Answers of sizes that no test cluster has.
import type { Page } from "@playwright/test";
import { drawn, expect, test, visit } from "./page";

const CULPRIT = 43;

/** Eight ranks on each node, in one ring and a binary tree of nodes. */
async function answerWith(page: Page, ranks: number) {
  const all = [...Array(ranks).keys()];
  const members = all.map((rank) => ({
    rank,
    host: `train-${rank >> 3}`,
    node: `n${rank >> 3}`,
    pid: rank,
    phase: "Ready",
  }));
  const tree = all.slice(1).map((rank) => [rank % 8 ? rank - 1 : (((rank >> 3) - 1) >> 1) << 3, rank]);
  const communicators = [
    { ranks, channels: 1, members, rings: [all], trees: [tree], links: [], findings: [] },
  ];
  const culprits = [{ rank: CULPRIT, pod: `train-${CULPRIT >> 3}`, pid: CULPRIT }];
  const verdicts = [
    { kind: "Hung", cause: "RankAbsent", since: "2030-01-01T00:00:00Z", message: "It is absent.", culprits },
  ];
  await page.route("**/collectives?*", (route) => route.fulfill({ json: { communicators, verdicts } }));
}

for (const [ranks, type] of [
  [64, "ring"],
  [4096, "ring"],
  [4096, "tree"],
] as const) {
  test(`a ${type} of ${ranks} ranks is folded by node around its culprit`, async ({ page }) => {
    await page.setViewportSize({ width: 1280, height: 800 });
    await answerWith(page, ranks);
    await visit(page, `?namespace=default&job=any&view=collectives&type=${type}`);
    await expect(page.getByLabel(`Rank ${CULPRIT}: Hung`, { exact: true })).toContainText("train-5");
    const boxes = await page
      .locator(".rank rect")
      .evaluateAll((all) => all.map((box) => box.getBoundingClientRect()));
    expect(new Set(boxes.map(({ x, y }) => [x, y].join())).size).toBe(boxes.length);
    expect(boxes.filter(({ right, bottom }) => right > 1280 || (type === "ring" && bottom > 800))).toEqual(
      [],
    );
    await page.getByLabel("Ranks 16-23").click();
    await expect(page.getByLabel("Rank 20", { exact: true })).toContainText("train-2");
    await expect(page.getByLabel("Ranks 40-47: Hung")).toBeVisible();
  });
}

test("nodes with long names get labels that differ", async ({ page }) => {
  const names = [
    "ip-192-168-123-17.us-west-2.compute.internal",
    "ip-192-168-123-84.us-west-2.compute.internal",
    "ip-192-168-123-84.us-east-1.compute.internal",
  ];
  await page.route("**/overview*", async (route) => {
    const overview = await (await route.fetch()).json();
    names.forEach((name, at) => (overview.nodes[at].name = name));
    await route.fulfill({ json: overview });
  });
  await visit(page);
  await expect(page.locator(".node .name")).toHaveText(["ip-192-168-123-17", ...names.slice(1)]);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("on a small screen, a node with 18 pods keeps its map and its hardware in view", async ({ page }) => {
  await page.setViewportSize({ width: 1024, height: 640 });
  await page.route("**/nodes/h100-1?*", async (route) => {
    const node = await (await route.fetch()).json();
    const pod = (at: number) => ({
      ...node.pods[0],
      gpus: [],
      nics: [],
      pairs: [],
      cpus: "",
      pod: { namespace: "default", name: `a-pod-with-a-long-name-${at}` },
    });
    await route.fulfill({ json: { ...node, pods: Array.from({ length: 18 }, (_, at) => pod(at)) } });
  });
  await visit(page, "?node=h100-1");
  await expect(page.getByRole("heading", { name: "Socket 0" })).toBeInViewport();
  expect((await drawn(page, /^Node h100-1$/).boundingBox())?.height).toBeGreaterThan(100);
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("a search says how many matches it leaves out", async ({ page }) => {
  await page.route("**/search*", (route) =>
    route.fulfill({ json: { jobs: [], nodes: ["a"], pods: [], more: 4980 } }),
  );
  await visit(page);
  await page.getByRole("combobox", { name: /^Find/ }).focus();
  await expect(page.getByRole("listbox")).toContainText("4,980 more match.");
});
