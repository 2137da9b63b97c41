import { execSync } from "node:child_process";
import { defineConfig } from "@playwright/test";

// The cluster's tests and `cargo xtask bench` run these, and say where the page is.
export default defineConfig({
  workers: 1,
  timeout: 240_000,
  expect: { timeout: 60_000 },
  maxFailures: 3,
  reporter: "list",
  projects: [
    { name: "tests", testDir: "tests" },
    { name: "bench", testDir: "bench" },
  ],
  use: {
    viewport: { width: 1440, height: 860 },
    actionTimeout: 60_000,
    screenshot: "only-on-failure",
    launchOptions: { executablePath: execSync("command -v chromium").toString().trim() },
  },
});
