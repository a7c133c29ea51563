# Eight nodes of 8 GPUs: two blocks, each with two racks of two nodes.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: network
spec:
  levels:
    - nodeLabel: example.com/block
    - nodeLabel: example.com/rack
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a1-1
  labels: {example.com/gpu: h100, example.com/block: a, example.com/rack: a1}
status:
  allocatable: {nvidia.com/gpu: 8, cpu: 96, memory: 1Ti}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a1-2
  labels: {example.com/gpu: h100, example.com/block: a, example.com/rack: a1}
status:
  allocatable: {nvidia.com/gpu: 8, cpu: 96, memory: 1Ti}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a2-1
  labels: {example.com/gpu: h100, example.com/block: a, example.com/rack: a2}
status:
  allocatable: {nvidia.com/gpu: 8, cpu: 96, memory: 1Ti}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-a2-2
  labels: {example.com/gpu: h100, example.com/block: a, example.com/rack: a2}
status:
  allocatable: {nvidia.com/gpu: 8, cpu: 96, memory: 1Ti}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b1-1
  labels: {example.com/gpu: h100, example.com/block: b, example.com/rack: b1}
status:
  allocatable: {nvidia.com/gpu: 8, cpu: 96, memory: 1Ti}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b1-2
  labels: {example.com/gpu: h100, example.com/block: b, example.com/rack: b1}
status:
  allocatable: {nvidia.com/gpu: 8, cpu: 96, memory: 1Ti}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b2-1
  labels: {example.com/gpu: h100, example.com/block: b, example.com/rack: b2}
status:
  allocatable: {nvidia.com/gpu: 8, cpu: 96, memory: 1Ti}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-b2-2
  labels: {example.com/gpu: h100, example.com/block: b, example.com/rack: b2}
status:
  allocatable: {nvidia.com/gpu: 8, cpu: 96, memory: 1Ti}
