import { drawn, expect, pointAtLine, problems, row, test, visit, withCard } from "./page";

const TRAFFIC = /^Tx [1-9][\d.]* GB\/s · Rx [1-9][\d.]* GB\/s$/;
const MARKUP = "<img/src=x/onerror=alert(1)>";

test("an NVIDIA GPU's card has its figures, NIC and pod", async ({ page }) => {
  await visit(page);
  await withCard(async () => {
    await drawn(page, "GPU 0 of h100-1:").hover();
    await expect(row(page, "Utilisation")).toHaveText(/^9\d%$/);
    await expect(row(page, "Memory")).toHaveText(/^[1-9]\d of 80 GiB$/);
    await expect(row(page, "Xids")).toHaveText("0");
    await expect(row(page, "NVLink")).toHaveText(TRAFFIC);
    await expect(row(page, "PCIe")).toHaveText(TRAFFIC);
    await expect(row(page, "NIC")).toHaveText(/^mlx5_\d+ · rail 0 · PIX$/);
    await expect(row(page, "Pod")).toHaveText("default/four-pairs");
    await drawn(page, "GPU 2 of h100-1:").hover();
    await expect(row(page, "Xids")).toHaveText("1");
  });
});

test("an AMD GPU's card has its own kinds of figures, and they move", async ({ page }) => {
  await visit(page);
  await withCard(async () => {
    await drawn(page, "GPU 0 of mi300x-2:").hover();
    await expect(row(page, "RAS errors")).toHaveText("0 uncorrectable · 0 corrected");
    await expect(row(page, "xGMI")).toHaveText(TRAFFIC);
    await expect(row(page, "PCIe")).toHaveText(/GB\/s both ways$/);
    const use = row(page, "Utilisation");
    await expect(use).not.toHaveText(await use.innerText());
  });
});

test("each kind of line has its traffic", async ({ page }) => {
  await visit(page);
  await withCard(async () => {
    await pointAtLine(drawn(page, "NVLink from GPU 0 to the switches of h100-1"));
    await expect(row(page, "All links of GPU 0")).toHaveText(TRAFFIC);
    await pointAtLine(drawn(page, "xGMI from GPU 0 to GPU 1 of mi300x-2"));
    await expect(row(page, "Traffic")).toHaveText(TRAFFIC);
    await pointAtLine(drawn(page, "Rail 4 of job-train"));
    await expect(row(page, /^mi300x-\d ionic/)).toHaveText([TRAFFIC, TRAFFIC]);
  });
});

test("a NIC's card has its errors and congestion", async ({ page }) => {
  await visit(page, "?node=h100-1");
  await withCard(async () => {
    await page.locator(".device.nic.held").first().hover();
    await expect(row(page, "Port 1")).toHaveText(TRAFFIC);
    await expect(row(page, "Errors")).toHaveText("0/s");
    await expect(row(page, "Congestion")).toHaveText("notices – · waits 0/s");
  });
});

test("markup in an instance ID, a finding or the address stays text", async ({ page }) => {
  await visit(page);
  const circle = drawn(page, "Node mi300x-1");
  await withCard(async () => {
    await circle.hover({ position: { x: 8, y: ((await circle.boundingBox())?.height ?? 0) / 2 } });
    await expect(row(page, "Instance ID")).toHaveText(`cloud:///i-0abc${MARKUP}`);
  });
  await expect(problems(page)).toContainText(MARKUP);
  await expect(page.locator("img")).toHaveCount(0);
  await visit(page, `?namespace=default&pod=${encodeURIComponent(MARKUP)}`);
  await expect(page.getByRole("status")).toContainText(`Topo knows no GPU pod default/${MARKUP}.`);
  await expect(page.locator("img")).toHaveCount(0);
});
