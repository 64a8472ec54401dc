# For Azure's GPU VMs, or any other that hides its PCIe switches from NCCL. The file is the cloud's
# and differs by VM size, so you supply it as topo.xml in the ConfigMap seatrial-nccl-topology.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # Optional, so that without it the agents start and say what is missing. With no subPath, a
  # ConfigMap that is made later reaches the running pods.
  - patch: |-
      apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: seatrial-agent, namespace: seatrial}
      spec:
        template:
          spec:
            containers:
              - name: agent
                env:
                  - {name: NCCL_TOPO_FILE, value: /etc/seatrial/nccl-topology/topo.xml}
                volumeMounts:
                  - {name: nccl-topology, mountPath: /etc/seatrial/nccl-topology, readOnly: true}
            volumes:
              - name: nccl-topology
                configMap: {name: seatrial-nccl-topology, optional: true}
