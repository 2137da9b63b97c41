import { render } from "preact";
import { adoptToken } from "./api/token";
import { App } from "./frame/App";
import "./style/base.css";
import "./style/frame.css";
import "./style/map.css";
import "./style/node.css";
import "./style/job.css";
import "./style/collectives.css";

adoptToken();
render(<App />, document.body);
