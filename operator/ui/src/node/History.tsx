// Each device's past and present faults.
import type { NodeDetail } from "../api/types";
import { time } from "../format";

const REMEDIES = { GpuReset: "A GPU reset", Reboot: "A reboot", Inspection: "An inspection" };

export function History({ node }: { node: NodeDetail }) {
  if (node.deviceHealth.length === 0) return null;
  const nameOf = (device: string) => {
    const gpu = node.gpus.find(({ address }) => address === device);
    return gpu ? `GPU ${gpu.index}` : node.nics.find(({ address }) => address === device)?.name;
  };
  return (
    <table class="history">
      <caption>Fault history</caption>
      <thead>
        <tr>
          <th>Device</th>
          <th>Fault</th>
          <th>Since</th>
          <th>Until</th>
          <th>Called for</th>
        </tr>
      </thead>
      <tbody>
        {node.deviceHealth.flatMap(({ device, history }) =>
          history.map(({ cause, reason, count, since, until, remedy }, position) => (
            <tr key={`${device} ${position}`}>
              <td>
                {nameOf(device)} <small>{device}</small>
              </td>
              <td>
                {cause} <span class="quiet">{count && count > 1 ? `${reason}, ${count} times` : reason}</span>
              </td>
              <td>{time(since)}</td>
              <td>{until ? time(until) : "It goes on."}</td>
              <td>{remedy && REMEDIES[remedy]}</td>
            </tr>
          )),
        )}
      </tbody>
    </table>
  );
}
