// What was planned for a job, and what has happened to it.
import type { JobDetail } from "../api/types";
import { ranges, time } from "../format";

const PLANS = {
  Waiting: "Waiting for a plan",
  Planned: "Planned",
  Kept: "Plan kept",
  NotKept: "Plan not kept",
  Unplanned: "Placed without a plan",
};

export function Plan({ placement }: Pick<JobDetail, "placement">) {
  if (!placement) return null;
  const { state, rails = [], message } = placement;
  return (
    <p class="plan">
      <b>{PLANS[state]}</b>
      {state !== "Unplanned" &&
        rails.length > 0 &&
        `, on ${rails.length > 1 ? "rails" : "rail"} ${ranges(rails)}`}
      . <span class="quiet">{message}</span>
    </p>
  );
}

export function Timeline({ events }: { events: JobDetail["timeline"] }) {
  if (events.length === 0) return null;
  return (
    <table class="history">
      <caption>Timeline</caption>
      <thead>
        <tr>
          <th>Since</th>
          <th>Until</th>
          <th>What</th>
          <th>Where</th>
        </tr>
      </thead>
      <tbody>
        {events.map(({ since, until, code, message, pod, node }, position) => (
          <tr key={position}>
            <td>{time(since)}</td>
            <td>{until ? until !== since && time(until) : "It goes on."}</td>
            <td>
              <b>{code}</b> {message}
            </td>
            <td>
              {pod} {node && <span class="quiet">on {node}</span>}
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}
