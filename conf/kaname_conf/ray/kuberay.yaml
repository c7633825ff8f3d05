# A Ray cluster of two nodes with four GPUs each, for KubeRay. Replace IMAGE with the GPU variant
# of the Dockerfile. The secret `kaname-storage` holds the AWS_* variables.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: kaname
spec:
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"  # it runs the driver, and no model
      disable-usage-stats: "true"
    template:
      spec:
        containers:
          - name: head
            image: IMAGE
            envFrom: [{secretRef: {name: kaname-storage}}]
            resources:
              limits: {cpu: 2, memory: 8Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 2
      maxReplicas: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: worker
              image: IMAGE
              envFrom: [{secretRef: {name: kaname-storage}}]
              resources:
                limits: {cpu: 16, memory: 128Gi, nvidia.com/gpu: 4}
