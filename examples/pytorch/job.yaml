# Two pods of 8 GPUs. The queue label is all that Gangyard needs.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  labels:
    kueue.x-k8s.io/queue-name: gpus
spec:
  parallelism: 2
  completions: 2
  completionMode: Indexed
  template:
    metadata:
      labels:
        app: pytorch
    spec:
      subdomain: workers
      restartPolicy: Never
      containers:
        - name: main
          image: pytorch/pytorch:2.8.0-cuda12.8-cudnn9-runtime
          command:
            - torchrun
            - --nnodes=2
            - --nproc-per-node=8
            - --node-rank=$(RANK_OF_POD)
            - --master-addr=$(JOB)-0.workers
            - /program/main.py
          env:
            - {name: STEPS, value: "500000"}
            - name: JOB
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['batch.kubernetes.io/job-name']
            - name: RANK_OF_POD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            limits: {nvidia.com/gpu: 8}
          volumeMounts:
            - {name: program, mountPath: /program}
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        - {name: program, configMap: {name: program}}
        - {name: shared-memory, emptyDir: {medium: Memory}}
