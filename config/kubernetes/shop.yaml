# A service behind sidefuse as a native sidecar, for Kubernetes 1.30 or later. See docs/deploy.md.
# Set both images, and first make the token:
#
#   kubectl create secret generic sidefuse --from-literal=token="$(openssl rand -hex 16)"
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-sidefuse
data:
  policy.yaml: |
    shutdown: {timeout: 10s}
    trusted_proxies: [10.0.0.0/8]   # The network of the ingress's pods.
    routes:
      - name: products
        match: {path: /products}
        upstream: http://127.0.0.1:8000
        timeout: 2s
        fallback:
          - cache: {max_age: 10m}
          - static: {json: {items: []}}
      - name: shop
        upstream: http://127.0.0.1:8000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 2
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9901"
    spec:
      # Covers the service's pause, the service's own shutdown, and then the sidecar's.
      terminationGracePeriodSeconds: 45
      initContainers:
        - name: sidefuse
          image: registry.example.com/sidefuse:0.1.0
          restartPolicy: Always # This makes it a sidecar: it starts before the service, and stops after it.
          env:
            - name: SIDEFUSE_TOKEN
              valueFrom:
                secretKeyRef: {name: sidefuse, key: token}
          ports:
            - {name: http, containerPort: 8080}
            - {name: admin, containerPort: 9901}
          startupProbe:
            httpGet: {path: /readyz, port: 9901}
            periodSeconds: 1
            failureThreshold: 30
          readinessProbe:
            httpGet: {path: /readyz, port: 9901}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: 9901}
            periodSeconds: 10
            timeoutSeconds: 3
          lifecycle:
            preStop: # Sends keep-alive callers elsewhere while the service can still answer them.
              exec:
                command: [sidefuse, drain]
          resources:
            requests: {cpu: 100m, memory: 96Mi}
            limits: {memory: 512Mi} # By the formula in docs/memory.md.
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: policy, mountPath: /etc/sidefuse, readOnly: true} # With subPath, edits never arrive.
      containers:
        - name: shop
          image: registry.example.com/shop:1.0.0
          readinessProbe: # The sidecar's readiness says nothing of the service's.
            tcpSocket: {port: 8000}
          lifecycle:
            preStop: # Goes on serving until the pod has left the Service's endpoints.
              sleep: {seconds: 5}
      volumes:
        - name: policy
          configMap: {name: shop-sidefuse}
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector: {app: shop}
  ports:
    - {name: http, port: 80, targetPort: 8080}
