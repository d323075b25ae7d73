# Requires an image built from deploy/Dockerfile, a PersistentVolumeClaim `rssentry-models` that
# contains model/, and a Secret with the key, the tokens and the feed secrets that all pods share:
#
#   rssentry init site && kubectl create secret generic rssentry --from-file=site/data
apiVersion: v1
kind: Service
metadata:
  name: rssentry
spec:
  clusterIP: None
  selector: { app: rssentry }
  ports:
    - { name: http, port: 8470 }
    # Aruba's RTLS feed. APs outside the cluster need a LoadBalancer Service for this port.
    - { name: aruba, port: 8471, protocol: UDP }
---
# A StatefulSet pod keeps its name, and so its transactional IDs, across restarts. A restarted pod
# therefore aborts its previous open transaction immediately, without waiting for the timeout.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rssentry
spec:
  serviceName: rssentry
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: rssentry }
  template:
    metadata:
      labels: { app: rssentry }
    spec:
      # Service links would add RSSENTRY_* variables, which are rejected as unknown settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: rssentry
          image: rssentry:0.1.0
          env:
            - { name: RSSENTRY_KAFKA__BROKERS, value: "kafka:9092" }
          ports:
            - { name: http, containerPort: 8470 }
            - { name: aruba, containerPort: 8471, protocol: UDP }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 3Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: models, mountPath: /models, readOnly: true }
            - { name: data, mountPath: /var/lib/rssentry }
            - { name: secrets, mountPath: /var/lib/rssentry/pseudonym.key, subPath: pseudonym.key }
            - { name: secrets, mountPath: /var/lib/rssentry/api.token, subPath: api.token }
            - { name: secrets, mountPath: /var/lib/rssentry/read.token, subPath: read.token }
            - { name: secrets, mountPath: /var/lib/rssentry/feed.token, subPath: feed.token }
            - { name: secrets, mountPath: /var/lib/rssentry/portal.token, subPath: portal.token }
            - { name: secrets, mountPath: /var/lib/rssentry/meraki.secret, subPath: meraki.secret }
            - { name: secrets, mountPath: /var/lib/rssentry/mist.secret, subPath: mist.secret }
            - { name: secrets, mountPath: /var/lib/rssentry/aruba.secret, subPath: aruba.secret }
            - { name: secrets, mountPath: /var/lib/rssentry/find3.secret, subPath: find3.secret }
      volumes:
        - name: models
          persistentVolumeClaim: { claimName: rssentry-models, readOnly: true }
        - name: secrets
          secret: { secretName: rssentry, defaultMode: 288 } # r--r-----
  # Each pod stores its own copy of the whole site's history.
  volumeClaimTemplates:
    - metadata: { name: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources: { requests: { storage: 10Gi } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rssentry
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: rssentry }
