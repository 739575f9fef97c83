# Tests for nodes with eight GPUs and InfiniBand. They have not run on GPUs, so try them with `haulout test` first.
# Replace REGISTRY and the RDMA resource's name with yours, and set the floors from what your healthy nodes measure.
apiVersion: haulout.dev/v1alpha1
kind: FleetPolicy
metadata: {name: default}
spec:
  nodeSelector:
    matchLabels: {nvidia.com/gpu.present: "true"}
  validation:
    after: [Repair, Rollout, NewNode]
    idle:
      every: 24h
      atOnce: 2
      tests: [nccl-one-node]
    tests:
      - name: dcgm
        output: DcgmiDiag
        template:
          spec:
            containers:
              - name: diag
                image: REGISTRY/dcgm:4
                # Only the diagnostic's JSON belongs in the log.
                command: [sh, -c, nv-hostengine > /dev/null && dcgmi diag --run 2 -j]
                securityContext: {capabilities: {add: [SYS_ADMIN]}}
                resources: {limits: {nvidia.com/gpu: "8"}}

      - name: nccl-one-node
        output: NcclTests
        floors: {busbw: 150}
        timeout: 10m
        template:
          spec:
            containers:
              - name: all-reduce
                # Any image with NVIDIA's nccl-tests on its PATH.
                image: REGISTRY/nccl-tests:2
                command: [all_reduce_perf, -b, 1G, -e, 4G, -f, "2", -g, "8"]
                resources: {limits: {nvidia.com/gpu: "8"}}
                volumeMounts: [{name: shm, mountPath: /dev/shm}]
            volumes: [{name: shm, emptyDir: {medium: Memory}}]

      # Across nodes, nccl-tests needs MPI and a launcher. PyTorch needs only the variables that Haulout sets.
      - name: nccl-two-nodes
        nodes: 2
        output: Figures
        floors: {busbw: 100}
        timeout: 15m
        template:
          spec:
            containers:
              - name: all-reduce
                # Any image with PyTorch for CUDA, and the libraries of your network.
                image: REGISTRY/pytorch:2
                # Kubernetes fills in $(NAME). torchrun then gives each GPU's process its own RANK and WORLD_SIZE.
                command:
                  - torchrun
                  - --nnodes=$(WORLD_SIZE)
                  - --node-rank=$(RANK)
                  - --master-addr=$(MASTER_ADDR)
                  - --master-port=$(MASTER_PORT)
                  - --nproc-per-node=gpu
                  - --no-python
                  - python3
                  - -c
                  - |
                    import os, time, torch, torch.distributed as dist

                    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
                    dist.init_process_group("nccl")
                    ranks, rounds = dist.get_world_size(), 20
                    data = torch.ones(1 << 30, device="cuda")

                    # The first round also connects the ranks, so it is checked and not timed.
                    dist.all_reduce(data)
                    if not bool((data == ranks).all()):
                        print("haulout: fail an all-reduce gave a wrong sum", flush=True)
                        raise SystemExit(1)

                    data.zero_()
                    dist.barrier()
                    torch.cuda.synchronize()
                    start = time.monotonic()
                    for _ in range(rounds):
                        dist.all_reduce(data)
                    torch.cuda.synchronize()
                    rate = rounds * data.numel() * data.element_size() / (time.monotonic() - start)

                    if os.environ["LOCAL_RANK"] == "0":
                        # As nccl-tests reckons it: in an all-reduce, each rank sends this share of the data.
                        print(f"haulout: figure busbw {rate * 2 * (ranks - 1) / ranks / 1e9:.1f} GB/s")
                        print("haulout: done", flush=True)
                    dist.destroy_process_group()
                securityContext: {capabilities: {add: [IPC_LOCK]}}
                resources: {limits: {nvidia.com/gpu: "8", rdma/ib: "1"}}
                volumeMounts: [{name: shm, mountPath: /dev/shm}]
            volumes: [{name: shm, emptyDir: {medium: Memory}}]
