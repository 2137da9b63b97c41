// Each test brings about a state in which a page could mislead.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import type { Page } from "@playwright/test";
import { deleteJobs, podOf, startJob } from "./jobs";
import {
  CLI,
  drawn,
  expect,
  expectStatesOfTop,
  kubectl,
  nodes,
  problems,
  row,
  test,
  topo,
  visit,
  withCard,
} from "./page";

const MACHINES: Record<string, string> = JSON.parse(process.env.TOPO_MACHINES ?? "{}");
const NOTHING = "Nothing is known to be wrong here.";

const rows = (page: Page) => problems(page).locator("tbody tr");
const grid = (page: Page) => page.getByRole("region", { name: "Pods by rails" });
const status = (object: string) => JSON.parse(kubectl("get", object, "--output=json")).status;
const until = (object: string, phase: string) =>
  kubectl("wait", object, "--for=create", "--timeout=60s") +
  kubectl("wait", object, `--for=jsonpath={.status.phase}=${phase}`, "--timeout=90s");

interface Member {
  pod: string;
  node: string;
  phase: string;
  gpus: number;
  rails: number[];
}

/** Waits until both pods of a job run and Topo knows their pairs. Gives them in the order of their indices. */
async function bothMembers(job: string) {
  let members: Member[] = [];
  await expect(() => {
    members = status(`jobtopology/job-${job}`).members;
    expect(members.filter(({ phase, gpus }) => phase === "Running" && gpus > 0)).toHaveLength(2);
  }).toPass({ timeout: 90_000 });
  return members.sort((a, b) => a.pod.localeCompare(b.pod)) as [Member, Member];
}

/** Opens a job's page once it is in this phase. */
async function visitJob(page: Page, name: string, phase = "Running", more = "") {
  until(`jobtopology/job-${name}`, phase);
  await visit(page, `?namespace=default&job=job-${name}${more}`);
}

test.describe("@faults", () => {
  test.afterEach(deleteJobs);

  test("GPUs that are withheld or in a driver upgrade are out of service, with the reason", async ({
    page,
  }) => {
    topo("withhold", "a", "0000:05:00.0", "--reason=a fan is loose");
    startJob("held", { nodes: ["b"] });
    until("jobtopology/job-held", "Running");
    kubectl("label", "node", "b", "nvidia.com/gpu-driver-upgrade-state=validation-required");
    await visit(page);
    await expect(drawn(page, /^GPU \d of b: Out of service/)).toHaveCount(8);
    await withCard(async () => {
      await drawn(page, "GPU 0 of a: Out of service").hover();
      await expect(row(page, "Out of service")).toContainText("a fan is loose");
    });
    await expect(page.getByLabel("Legend")).toContainText("Out of service 9");
    await expect(rows(page).filter({ hasText: "DriverUpgrade" })).toContainText("validation-required");
    await expect(page.getByText("No samples come")).toBeHidden();
    await expectStatesOfTop(page);
    kubectl("label", "node", "b", "nvidia.com/gpu-driver-upgrade-state-");
    topo("release", "a", "0000:05:00.0");
    await expect(drawn(page, /Out of service/)).toHaveCount(0);
  });

  test("a port that goes down is one row and a broken rail, and then settles until a time", async ({
    page,
  }) => {
    startJob("train", { nodes: ["a", "b"] });
    await visitJob(page, "train");
    await expect(drawn(page, /^Rail \d of job-train from a to b$/)).toHaveCount(1);
    await expect(page.getByText(/^Plan kept, on rail \d/)).toBeVisible();
    const members = await bothMembers("train");
    const { pod, rails } = members[members[0].node === "a" ? 0 : 1];
    const [rail] = rails;
    const nic = status("nodetopology/a").nics.find((nic: { rail?: number }) => nic.rail === rail).rdmaDevice;
    const port = `${MACHINES.a}/sys/class/infiniband/${nic}/ports/1/state`;

    writeFileSync(port, "1: DOWN\n");
    await expect(drawn(page, /^Rail .*: a NIC is down$/)).toHaveCount(1);
    for (const scope of ["?namespace=default&job=job-train", "?node=a", ""]) {
      await visit(page, scope);
      await expect(rows(page).filter({ hasText: /NicDown|WorseThanPeers/ })).toHaveText([
        new RegExp(`NicDown ${nic}.*pod ${pod}node a$`),
      ]);
    }
    await expect(drawn(page, `GPU ${rail} of a: Abnormal`)).toHaveText(String(rail));

    writeFileSync(port, "4: ACTIVE\n");
    await expect(rows(page).filter({ hasText: "Recovering" })).toContainText(
      /is settling.*at \d{4}-\d\d-\d\dT[\d:]+Z at the earliest/,
    );
    await visitJob(page, "train");
    await expect(rows(page).filter({ hasText: "Recovering" })).toHaveCount(1);
    await expect(page.getByRole("table", { name: "Timeline" })).toContainText(
      new RegExp(`NicDown ${nic}.*${pod} on a`),
    );
    await expect(drawn(page, /Abnormal/)).toHaveCount(0);
  });

  test("a job and a pod that wait say so", async ({ page }) => {
    startJob("waiting", { nodes: ["nowhere"] });
    await visitJob(page, "waiting", "Pending");
    await expect(problems(page)).toContainText("MembersPending");
    await expect(page.getByText(NOTHING)).toBeHidden();
    await page.getByRole("link", { name: "Collectives" }).click();
    await expect(page.getByText("None of the job's pods holds GPUs yet.")).toBeVisible();
    await visit(page, `?namespace=default&pod=${podOf("waiting")}`);
    await expect(page.getByRole("heading", { name: "This pod is Pending" })).toBeVisible();
    await expect(problems(page)).toContainText("MembersPending");
  });

  test("a ring has the ranks that aborted or never joined, and its findings, as the CLI has", async ({
    page,
  }) => {
    const line = (rank: number, text: string) => `h:${100 + rank}:${100 + rank} [${rank}] NCCL INFO ${text}`;
    const who = (rank: number) =>
      `comm 0x${rank + 1} rank ${rank} nranks 4 cudaDev ${rank} busId ${rank + 1}000 commId 0xabc`;
    const log = [
      ...[0, 1, 2].map((rank) => line(rank, `${who(rank)} - Init START`)),
      line(0, "Channel 00/01 :    0   1   2   3"),
      line(0, "Channel 00/0 : 3[3] -> 0[0] [receive] via NET/IB/0"),
      ...[0, 1].map((rank) => line(rank, `${who(rank)} - Init COMPLETE`)),
      line(1, `${who(1)} - Abort COMPLETE`),
    ];
    startJob("cut", { nodes: ["a"], env: { NCCL_DEBUG: "INFO" }, script: `echo "${log.join("\n")}"` });
    await visitJob(page, "cut", "Running", "&view=collectives");
    await expect(page.getByLabel(/^Rank \d/)).toHaveText([
      /^Rank 0\s*cut/,
      /aborted/,
      /joining/,
      /not reported/,
    ]);
    const notes = topo("collectives", "cut")
      .split("\n")
      .filter((text) => text.startsWith("Ranks that"));
    expect(notes).toHaveLength(3);
    for (const text of [...notes, "GpuDirectOff"])
      await expect(page.getByRole("list", { name: "Verdicts" })).toContainText(text);
    await visitJob(page, "cut");
    await expect(problems(page)).toContainText("GPUDirect");
  });

  test("jobs on partitions of one GPU keep their troubles apart, and are drawn on the pairs that they hold", async ({
    page,
  }) => {
    const timeout =
      "[rank0]:[E ProcessGroupNCCL.cpp:563] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, OpType=ALLREDUCE, " +
      "NumelIn=1, NumelOut=1, Timeout(ms)=600000) ran for 600010 milliseconds before timing out.";
    const memory = "[rank1]: torch.OutOfMemoryError: HIP out of memory. Tried to allocate 2.00 GiB.";
    startJob("well", { nodes: ["partitioned"], annotations: { "topo.io/cpus": "none" } });
    until("jobtopology/job-well", "Running");
    startJob("sick", {
      nodes: ["partitioned", "partitioned"],
      annotations: { "topo.io/cpus": "numa" },
      env: { NCCL_IB_HCA: "none" },
    });
    const [waiting, failing] = await bothMembers("sick");
    const print = ({ pod }: Member, line: string) =>
      kubectl("exec", pod, "--", "sh", "-c", 'echo "$0" >/proc/1/fd/1', line);
    print(failing, memory);
    print(waiting, timeout);
    await visitJob(page, "sick");
    await expect(
      grid(page).getByRole("group", { name: /^GPU 0 of partitioned: Abnormal.*(Hung|Failed)/ }),
    ).toHaveCount(1);
    await expect(rows(page).filter({ hasText: /Hung|Failed/ })).toContainText(/pod sick-1.*node partitioned/);

    await visitJob(page, "well");
    await withCard(async () => {
      await grid(page)
        .getByRole("group", { name: /^GPU 0 of partitioned: \w+ use$/ })
        .hover();
      await expect(row(page, "State")).toHaveText(/^\w+ use$/);
    });
    await expect(drawn(page, /^GPU 0 of partitioned: \w+ use$/)).toHaveCount(1);
    await expect(page.getByText(NOTHING)).toBeVisible();

    await visit(page, `?namespace=default&pod=${podOf("well")}`);
    await expect(page.getByLabel("CPU slices").getByTitle(/^default\/well/)).toHaveCount(1);
    await expect(page.getByLabel("CPU slices").getByTitle(/^default\/sick/)).toHaveCount(2);
    await expect(page.locator(".inside .badge:not(.info)")).toHaveCount(0);
  });

  test("a GB200 has the switches that `tree` has, and says which NIC is which GPU's", async ({ page }) => {
    await visit(page, "?node=grace");
    await expect(page.getByLabel("GPU 0", { exact: true })).toContainText(/with mlx5_\d/);
    const switches = [...topo("tree", "grace").matchAll(/(\S+) switch/g)].map(([, address]) => address);
    expect(switches.length).toBeGreaterThan(0);
    const shown = await page.locator(".switch > h5 > .quiet").allInnerTexts();
    expect(shown.flatMap((text) => text.split(" › ")).sort()).toEqual(switches.sort());
  });

  test("a job that has ended or passed its deadline keeps its members, and says when it is deleted", async ({
    page,
  }) => {
    startJob("done", { nodes: ["a", "b"], script: "until [ -e /done ]; do sleep 1; done; exit 0" });
    startJob("late", { nodes: ["a", "b"] });
    for (const { pod } of await bothMembers("done")) kubectl("exec", pod, "--", "touch", "/done");
    await bothMembers("late");
    kubectl("patch", "job/late", `--patch=${JSON.stringify({ spec: { activeDeadlineSeconds: 1 } })}`);
    for (const [name, phase] of [
      ["done", "Succeeded"],
      ["late", "Deleted"],
    ] as const) {
      await visitJob(page, name, "Finished");
      await expect(grid(page).getByRole("rowheader")).toHaveText([new RegExp(phase), new RegExp(phase)]);
      await expect(grid(page).getByText("Given back")).toHaveCount(2);
      await expect(page.getByText("No GPUs")).toBeHidden();
      await page.getByRole("link", { name: "Collectives" }).click();
      await expect(page.getByText("The job's pods have ended")).toBeVisible();
    }
    deleteJobs();
    await expect(page.getByText("This is gone.")).toBeVisible();
    await page.reload();
    await expect(page.getByText("A job that is deleted is kept only if")).toBeVisible();
  });

  test("a tenant without GPU pods is told so, and later that the token is revoked", async ({ context }, {
    outputDir,
  }) => {
    for (const command of [
      "create namespace idle",
      "-n idle create serviceaccount viewer",
      "-n idle create rolebinding viewer --clusterrole=view --serviceaccount=idle:viewer",
    ]) {
      kubectl(...command.split(" "));
    }
    const config = JSON.parse(kubectl("config", "view", "--raw", "--output=json"));
    config.users[0].user = { token: kubectl("-n=idle", "create", "token", "viewer").trim() };
    writeFileSync(`${outputDir}.kubeconfig`, JSON.stringify(config));
    const ui = spawn(CLI, ["ui", "--no-open", `--kubeconfig=${outputDir}.kubeconfig`]);
    try {
      const page = await context.newPage();
      await page.goto(String(await once(ui.stdout, "data")).trim());
      await expect(page.getByRole("heading", { name: "No GPU pods yet" })).toBeVisible();
      kubectl("-n=idle", "delete", "serviceaccount", "viewer");
      await expect(
        page.getByRole("heading", { name: "The cluster no longer accepts your credentials" }),
      ).toBeVisible();
    } finally {
      ui.kill();
    }
  });

  test("a reload while the operator is down gives the page, which comes back by itself", async ({ page }) => {
    await visit(page);
    await expect(nodes(page)).toHaveCount(4);
    kubectl("-n=topo", "scale", "deployment/topo-operator", "--replicas=0");
    await expect(page.getByText("This is how things stood at")).toBeVisible();
    await page.reload();
    await expect(page.getByRole("heading", { name: "Cannot reach the operator" })).toBeVisible();
    kubectl("-n=topo", "scale", "deployment/topo-operator", "--replicas=1");
    await expect(nodes(page)).toHaveCount(4);
  });
});
