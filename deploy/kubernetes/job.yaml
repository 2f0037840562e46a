# This job trains on three pods with two GPUs each.
# Set the image, the volume claim and the training arguments, and create the secret:
#   kubectl create secret generic daskgbm-tls --from-file=key.pem
apiVersion: v1
kind: Service
metadata:
  name: daskgbm
spec:
  # The service is headless, and only gives the pods their host names.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: daskgbm}
---
# XGBoost's traffic has no TLS and uses random ports. So allow all traffic between the pods, and none from outside.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskgbm
spec:
  podSelector:
    matchLabels: {app: daskgbm}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: daskgbm}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: daskgbm
spec:
  completionMode: Indexed
  completions: 3
  parallelism: 3
  # A pod that is replaced joins again. If the head is replaced, training resumes from the run folder.
  backoffLimit: 9
  # The head's status decides the job's status, because training can finish without some of the other pods.
  successPolicy:
    rules:
      - succeededIndexes: "0"
  podFailurePolicy:
    rules:
      # The status 2 means wrong input, which would only fail again.
      - action: FailJob
        onExitCodes: {operator: In, values: [2]}
  template:
    metadata:
      labels: {app: daskgbm}
    spec:
      subdomain: daskgbm
      restartPolicy: Never
      terminationGracePeriodSeconds: 60
      containers:
        - name: node
          image: registry.example.com/daskgbm:0.2.0
          env:
            - name: NODE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          command:
            - daskgbm
            - node
            - --rank=$(NODE_RANK)
            - --nodes=3
            - --head=daskgbm-0.daskgbm:8786
            - --tls-key=/secrets/key.pem
            - --scratch=/scratch
            - --
            - daskgbm
            - train
            - /data/train
            - --label=label
            - --out=/data/runs/first
          resources:
            limits: {nvidia.com/gpu: 2, memory: 64Gi, cpu: "12"}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: scratch, mountPath: /scratch}
            - {name: shared-memory, mountPath: /dev/shm}
            - {name: tls, mountPath: /secrets, readOnly: true}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: daskgbm-data}
        - name: scratch
          emptyDir: {}
        - name: shared-memory
          emptyDir: {medium: Memory, sizeLimit: 4Gi}
        - name: tls
          secret: {secretName: daskgbm-tls, defaultMode: 256}
