import { render } from "preact";
import { adoptToken } from "./api/token";
import { App } from "./frame/App";
import { adoptTheme } from "./theme";
import "./style/base.css";
import "./style/frame.css";
import "./style/map.css";
import "./style/node.css";
import "./style/job.css";
import "./style/collectives.css";
import "./style/tables.css";

adoptToken();
adoptTheme();
render(<App />, document.body);
