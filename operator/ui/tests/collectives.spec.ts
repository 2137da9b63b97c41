import { drawn, expect, problems, row, test, visit, withCard } from "./page";

const JOB = "?namespace=default&job=job-pretrain";

test("an open card's counts go on, and the card goes with its arrow @running", async ({ page }) => {
  await visit(page, `${JOB}&view=collectives`);
  await withCard(async () => {
    await page.getByLabel("Link from rank 1 to rank 2").focus();
    await expect(row(page, "Sent")).toHaveText(/steps/);
    await expect(row(page, "Sent")).not.toHaveText(await row(page, "Sent").innerText());
  });
  await page.evaluate(() => {
    history.pushState(null, "", "?view=capacity");
    dispatchEvent(new PopStateEvent("popstate"));
  });
  await expect(page.getByRole("tooltip")).toBeHidden();
});

test("a stopped process is said not to run @stopped", async ({ page }) => {
  await visit(page, `${JOB}&view=collectives`);
  await withCard(async () => {
    await page.getByLabel(/^Rank 4: /).focus();
    await expect(row(page, "Process")).toHaveText(/^\d+ · not running$/);
  });
});

test("the grid numbers pods by index, and no link is in use @hung", async ({ page }) => {
  await visit(page, JOB);
  const grid = page.getByRole("region", { name: "Pods by rails" });
  await expect(grid.getByRole("columnheader").first()).toHaveText("Index");
  await expect(grid.getByRole("table", { name: "Timeline" })).toContainText(/It goes on.Hung Rank 3/);
  await expect(drawn(page, /^NVLink from/).first()).toBeAttached();
  await expect(page.locator(".line.busy")).toHaveCount(0);
});

test("the cluster's problems and the ring name the rank that hangs a job @hung", async ({ page }) => {
  await visit(page);
  await expect(problems(page)).toContainText(/Hung.*Rank 3 \(pod pretrain-1/s);
  await visit(page, JOB);
  await page.getByRole("link", { name: "Collectives" }).click();
  await expect(page.getByRole("list", { name: "Verdicts" }).getByRole("listitem").first()).toContainText(
    /Hung.*has not entered operation/,
  );
  await page.getByLabel("Rank 3: Hung", { exact: true }).focus();
  await expect(row(page, "Pod")).toHaveText(/^pretrain-1/);
  await expect(page.getByLabel(/^Link from/)).toHaveCount(6);

  await page.getByLabel("Link from rank 1 to rank 2").focus();
  await expect(row(page, "Library")).toHaveText(/^NCCL 2\.\d+\.\d+$/);
  await expect(row(page, "Communicator")).toHaveText(/^0x[0-9a-f]+ · 6 ranks$/);
  await expect(row(page, "Transport")).toHaveText("NET · IB");
  await expect(row(page, "Sent")).toHaveText(/steps/);
  await expect(row(page, "Received")).toHaveText(/steps/);
});

test("the type is chosen by keyboard and kept in the address @hung", async ({ page }) => {
  await visit(page, `${JOB}&view=collectives`);
  await page.getByLabel("Type", { exact: true }).press("ArrowDown");
  await expect(page).toHaveURL(/type=tree/);
  await page.reload();
  await expect(page.getByLabel(/^Link from/)).toHaveCount(5);
  await page.getByLabel("Type", { exact: true }).selectOption("mesh");
  await expect(page).toHaveURL(/type=mesh/);
  await expect(page.getByLabel(/^Link from/).first()).toBeAttached();
});

test("a job that has hung and is deleted keeps its members and its verdict @ended", async ({ page }) => {
  await visit(page, JOB);
  await expect(problems(page)).toContainText(/Hung.*Ended at .*Rank 4 \(pod pretrain-2/s);
  const grid = page.getByRole("region", { name: "Pods by rails" });
  await expect(grid).toContainText("Finished");
  await expect(grid.getByRole("rowheader")).toHaveCount(3);
  await page.getByRole("link", { name: "Collectives" }).click();
  await expect(page.getByRole("list", { name: "Verdicts" }).getByRole("listitem").first()).toContainText(
    /Hung.*when its pods ended.*Rank 4/,
  );
});
