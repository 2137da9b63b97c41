import { defineConfig } from "vite";

// The operator embeds the files by these names, and may be reached under any path.
export default defineConfig({
  base: "./",
  build: {
    modulePreload: false,
    rolldownOptions: { output: { entryFileNames: "page.js", assetFileNames: "page[extname]" } },
  },
});
