# Lets agents reach the central connector. They are on the host network, where a policy cannot
# select them by label, so this admits any source: narrow it with an ipBlock for your nodes. The
# connector still takes from each token only events about its own node.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: seatrial-agents
  namespace: nvsentinel
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: platform-connector-deployment
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 50051, protocol: TCP}
