import { DIRECT, UI, drawn, expect, kubectl, nodes, problems, test, visit } from "./page";

test("it says that it is loading", async ({ page }) => {
  let release = () => {};
  const held = new Promise<void>((resolve) => (release = resolve));
  await page.route("**/api/**", (route) => held.then(() => route.continue()));
  await visit(page);
  await expect(page.getByRole("status")).toHaveText("Loading…");
  release();
  await expect(nodes(page)).toHaveCount(3);
});

test("it says that a scope is empty", async ({ page }) => {
  await visit(page, "?namespace=kube-system");
  await expect(page.getByText("No pod of this namespace holds one.")).toBeVisible();
});

test("without the printed secret, kubectl's address shows nothing", async ({ page }) => {
  await page.goto(UI.origin);
  await expect(page.getByRole("heading", { name: "Sign in" })).toBeVisible();
});

test("a tenant signs in, sees their own, and is forbidden the rest", async ({ page }) => {
  await page.goto(DIRECT);
  for (const token of ["wrong", `Bearer ${process.env.TOPO_TENANT_TOKEN}`]) {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await expect(
      page.getByText(token === "wrong" ? "is not valid" : "You see only the namespaces"),
    ).toBeVisible();
  }
  await expect(nodes(page)).toHaveCount(1);
  await expect(drawn(page, "GPU 0 of mi300x-1: Another namespace's")).toBeVisible();
  await expect(problems(page)).toContainText("guest");
  expect(await page.content()).not.toMatch(/train|tune|one-pair/);
  await page.goto(`${DIRECT}/?namespace=default&job=job-train`);
  await expect(page.getByRole("status")).toContainText(
    "You may not list PodTopologies in the namespace default.",
  );
});

test("it keeps its last picture while it is disconnected, and comes back", async ({ page, context }) => {
  await visit(page);
  await expect(nodes(page)).toHaveCount(3);
  await context.setOffline(true);
  await expect(page.getByText("This is how things stood at")).toBeVisible();
  await expect(nodes(page)).toHaveCount(3);
  await context.setOffline(false);
  await expect(page.getByText("Live", { exact: true })).toBeVisible();
});

test("a node whose agent is gone turns stale", async ({ page }) => {
  const choose = (vendor: string | null) =>
    kubectl(
      "-n=topo",
      "patch",
      "daemonset/topo-node",
      "-p",
      JSON.stringify({ spec: { template: { spec: { nodeSelector: { "topo.io/gpu-vendor": vendor } } } } }),
    );
  await visit(page);
  choose("nvidia");
  await expect(page.getByText("Stale: Topo's pod is not ready on 2 nodes")).toBeVisible({ timeout: 180_000 });
  await expect(drawn(page, "GPU 0 of mi300x-1: No data")).toBeVisible();
  await expect(problems(page)).toContainText("NodeStale");
  choose(null);
  kubectl("-n=topo", "rollout", "status", "daemonset/topo-node");
  await expect(drawn(page, "GPU 4 of mi300x-1: High use")).toBeVisible();
});

test("it says that telemetry is off @off", async ({ page }) => {
  await visit(page);
  await expect(page.getByText("Telemetry is off")).toBeVisible();
  await drawn(page, "GPU 0 of h100-1: No data").hover();
  await expect(page.getByRole("tooltip")).toContainText("Utilisation–");
  await visit(page, "?namespace=default&job=job-train&view=collectives");
  await expect(page.getByText("Telemetry is off")).toBeVisible();
});

test("a job without logs or counters says how to get them", async ({ page }) => {
  await visit(page, "?namespace=default&job=job-train&view=collectives");
  await expect(page.getByText("NCCL_DEBUG=INFO")).toBeVisible();
});
