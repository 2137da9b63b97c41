import type { Page } from "@playwright/test";
import { expect, test, topo, visit } from "./page";

const names = (page: Page) => page.locator("tbody td:first-child");

test("jobs are listed with the worst first, and sorted and filtered without a name", async ({ page }) => {
  await visit(page);
  await page.getByRole("link", { name: "Jobs" }).click();
  await expect(page.locator("tbody tr")).toHaveText([
    /job-tune.*Misaligned.*\d+%RailsDiffer/,
    /pod-four-pairs.*Degraded/,
    /job-train.*Aligned/,
  ]);
  await page.getByRole("link", { name: "Pods" }).click();
  await page.getByRole("button", { name: "Idle" }).click();
  await expect(page.locator("tbody tr").first()).toContainText("100%");
  await page.getByLabel("Filter").pressSequentially("mi300x-2 RAILS");
  await expect(page.getByLabel("Filter")).toBeFocused();
  await page.getByLabel("Filter").fill("degraded H100");
  await page.reload();
  await expect(names(page)).toHaveText(["default/four-pairs"]);
  await page.getByRole("link", { name: "Nodes" }).click();
  await expect(page.locator("tbody tr").first()).toContainText(/h100-1H100.*GpuXid/);
});

test("the capacity is the CLI's", async ({ page }) => {
  await visit(page, "?view=capacity");
  await expect(async () => {
    const kinds: Record<string, number>[] = JSON.parse(topo("capacity", "--output=json")).kinds;
    expect(await page.locator("tbody td:nth-child(4)").allInnerTexts()).toEqual(
      kinds.map((kind) => `${kind.freePairs} of ${kind.pairs}`),
    );
  }).toPass({ timeout: 60_000 });
});

test("a fabric without neighbours says what it needs", async ({ page }) => {
  await visit(page, "?view=fabric");
  await expect(page.getByText("must send LLDP")).toBeVisible();
});

test("swapped cables are marked at their places @miscabled", async ({ page }) => {
  await visit(page, "?view=fabric");
  await expect(page.getByRole("columnheader")).toHaveText(["Node", "Rail 0 left", "Rail 1 right"]);
  await expect(page.getByRole("rowheader")).toHaveText(["b", "a", "c"]);
  await expect(page.getByRole("group", { name: /NicMiscabled/ })).toHaveText([
    /right port right-b.*Swap/,
    /left port left-b.*Swap/,
  ]);
});
