# Asks of a node what Topo's own pods do.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: agent
          image: localhost/rig-agent:1
          command: [busybox, sh, -c, "echo serving; exec busybox httpd -f -p 8080 -h /etc"]
          securityContext: {privileged: true}
          readinessProbe:
            httpGet: {path: /hostname, port: 8080}
            periodSeconds: 1
            timeoutSeconds: 10
          volumeMounts:
            - {name: machine, mountPath: /host, mountPropagation: HostToContainer}
            - {name: device-plugins, mountPath: /device-plugins}
            - {name: pod-resources, mountPath: /pod-resources}
            - {name: state, mountPath: /state}
            - {name: run, mountPath: /run/topo}
      volumes:
        - {name: machine, hostPath: {path: /var/lib/topo-machine, type: Directory}}
        - {name: device-plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: pod-resources, hostPath: {path: /var/lib/kubelet/pod-resources, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/topo, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/topo, type: DirectoryOrCreate}}
