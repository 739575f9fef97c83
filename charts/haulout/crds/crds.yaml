---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetpolicies.haulout.dev
spec:
  group: haulout.dev
  names:
    categories:
    - haulout
    kind: FleetPolicy
    plural: fleetpolicies
    singular: fleetpolicy
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.faults.mode
      name: Mode
      type: string
    - jsonPath: .spec.maxUnavailable
      name: Max Unavailable
      type: string
    - jsonPath: .spec.faults.drain.mode
      name: Drain
      type: string
    - jsonPath: .status.conditions[?(@.type=='Accepted')].status
      name: Accepted
      type: string
    - jsonPath: .status.conditions[?(@.type=='BreakerTripped')].status
      name: Tripped
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The disruption budget of one pool of nodes, and what is done about their faults
        properties:
          spec:
            properties:
              expectedSymptoms:
                description: The faults that work on a host may cause without raising an incident.
                properties:
                  faults:
                    description: |-
                      Each as Check, Check:code or *:code. The default is NODE_NOT_READY, DCGM being unreachable, and NIC links being
                      down.
                    items:
                      type: string
                    maxItems: 64
                    nullable: true
                    type: array
                  settle:
                    description: How long they may outlast the work. The default is 10m.
                    maxLength: 64
                    nullable: true
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              faults:
                default:
                  breaker:
                    enabled: true
                    minNodes: 5
                    percent: 50
                  drain:
                    mode: AllowCompletion
                  mode: Observe
                  repair: {}
                description: What is done about fatal faults.
                properties:
                  breaker:
                    default:
                      enabled: true
                      minNodes: 5
                      percent: 50
                    description: >-
                      Stops quarantines, drains and repairs when too many nodes fail, until a person
                      resets it.
                    properties:
                      enabled:
                        default: true
                        description: Whether there is a breaker.
                        type: boolean
                      minNodes:
                        default: 5
                        description: It never trips unless more nodes than this have failed.
                        format: int32
                        minimum: 1.0
                        type: integer
                      percent:
                        default: 50
                        description: |-
                          It trips when more than this share of the pool's GPU nodes, rounded up, fail one check or are quarantined within
                          the window. In a pool with no GPU node, all nodes count.
                        format: int32
                        maximum: 100.0
                        minimum: 1.0
                        type: integer
                      window:
                        description: |-
                          For how long a quarantine counts. The default is 5m. A check's faults count while they are open, and for this
                          long or 24h after they began, whichever is longer.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                    type: object
                  dedup:
                    description: What counts as a repeat.
                    nullable: true
                    properties:
                      checks:
                        description: >-
                          The checks whose repeats are exported as STORE_AND_ANALYSE. An empty list means
                          all. The default is none.
                        items:
                          type: string
                        maxItems: 256
                        nullable: true
                        type: array
                      window:
                        description: >-
                          A fault that is reported again after this much silence is a new occurrence. The
                          default is 3m.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                    type: object
                  drain:
                    default:
                      mode: AllowCompletion
                    description: How a node is drained for a fault, a hold or a request.
                    properties:
                      custom:
                        description: >-
                          Hand every drain, a rollout's too, to another controller, through a resource of
                          its own.
                        nullable: true
                        properties:
                          apiVersion:
                            description: The resource's group and version.
                            type: string
                          condition:
                            description: The type of the condition that says that the node is drained.
                            type: string
                          kind:
                            description: The resource's kind.
                            type: string
                          namespace:
                            description: Its namespace, if it has one.
                            nullable: true
                            type: string
                          nodeSelector:
                            description: The nodes that are drained in this way. The default is all of the pool.
                            properties:
                              matchExpressions:
                                items:
                                  properties:
                                    key:
                                      maxLength: 317
                                      pattern: >-
                                        ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                      type: string
                                    operator:
                                      enum:
                                      - In
                                      - NotIn
                                      - Exists
                                      - DoesNotExist
                                      type: string
                                    values:
                                      items:
                                        maxLength: 63
                                        type: string
                                      type: array
                                  required:
                                  - key
                                  - operator
                                  type: object
                                  x-kubernetes-validations:
                                  - message: give values with In and NotIn, and none with Exists and DoesNotExist
                                    rule: >-
                                      (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                      0)
                                maxItems: 64
                                type: array
                              matchLabels:
                                additionalProperties:
                                  maxLength: 63
                                  type: string
                                maxProperties: 64
                                type: object
                            type: object
                            x-kubernetes-map-type: atomic
                          status:
                            description: The status that it then has, in any letter case. The default is True.
                            nullable: true
                            type: string
                          template:
                            description: A Go template that gives the resource as YAML.
                            type: string
                          timeout:
                            description: After this long the incident asks for a person. The default is 1h.
                            maxLength: 64
                            nullable: true
                            pattern: >-
                              ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                            type: string
                        required:
                        - apiVersion
                        - condition
                        - kind
                        - template
                        type: object
                      deleteAfter:
                        description: >-
                          How long DeleteAfterTimeout waits, from the start of the drain. The default is
                          1h.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      gpuPodsOnly:
                        description: Drain only the pods that use a GPU.
                        type: boolean
                      gracePeriod:
                        description: >-
                          The grace period of an eviction, and how long a pod may then outstay it. The
                          default is 60s.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      mode:
                        default: AllowCompletion
                        description: |-
                          For pods that match no rule. AllowCompletion waits for them to end. Immediate evicts them. DeleteAfterTimeout
                          waits for `deleteAfter`, and then deletes them. Ignore leaves them on the node, through any repair.
                        enum:
                        - AllowCompletion
                        - Immediate
                        - DeleteAfterTimeout
                        - Ignore
                        type: string
                      notReadyTimeout:
                        description: |-
                          Once a node has been NotReady for this long, its pods that are not Ready hold up no repair. By default they do
                          until Kubernetes has given them up, or the machine is known to be off.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      partial:
                        description: For the reset of a GPU, drain only the pods that hold it.
                        type: boolean
                      rules:
                        description: |-
                          The first rule that matches a pod gives its mode. Rollouts also wait for the pods that a rule singles out for
                          AllowCompletion.
                        items:
                          properties:
                            mode:
                              description: What is done with the pods that match.
                              enum:
                              - AllowCompletion
                              - Immediate
                              - DeleteAfterTimeout
                              - Ignore
                              type: string
                            namespace:
                              description: A pattern in which `*` and `?` are wildcards. The default is every namespace.
                              maxLength: 253
                              nullable: true
                              type: string
                            podSelector:
                              description: The default is every pod.
                              properties:
                                matchExpressions:
                                  items:
                                    properties:
                                      key:
                                        maxLength: 317
                                        pattern: >-
                                          ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          maxLength: 63
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                    x-kubernetes-validations:
                                    - message: give values with In and NotIn, and none with Exists and DoesNotExist
                                      rule: >-
                                        (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                        0)
                                  maxItems: 64
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    maxLength: 63
                                    type: string
                                  maxProperties: 64
                                  type: object
                              type: object
                              x-kubernetes-map-type: atomic
                          required:
                          - mode
                          type: object
                        maxItems: 128
                        type: array
                      systemNamespaces:
                        description: |-
                          A regular expression for the namespaces that are never drained, besides the operator's. The default matches
                          kube-system, gpu-operator, network-operator, gmp-system, nvsentinel, nodewright and skyhook.
                        maxLength: 4096
                        nullable: true
                        type: string
                    type: object
                  enrichment:
                    description: Copy the node's providerID, and some of its labels, into each event's metadata.
                    nullable: true
                    properties:
                      nodeLabels:
                        default: []
                        description: The node labels to copy.
                        items:
                          type: string
                        maxItems: 64
                        type: array
                    type: object
                  labelPrefix:
                    description: >-
                      The prefix of the cordon-* and uncordon-* labels. The default is
                      k8saas.nvidia.com/.
                    nullable: true
                    type: string
                  mode:
                    default: Observe
                    description: |-
                      Observe sets node conditions. DryRun also opens an Incident. Quarantine also cordons and drains. Repair also
                      repairs.
                    enum:
                    - Observe
                    - DryRun
                    - Quarantine
                    - Repair
                    type: string
                  overrides:
                    description: The first that matches an unhealthy event rewrites it.
                    items:
                      properties:
                        isFatal:
                          description: Replaces the event's isFatal.
                          nullable: true
                          type: boolean
                        isHealthy:
                          description: True hides the fault. It clears no other.
                          nullable: true
                          type: boolean
                        name:
                          description: Names it in errors.
                          type: string
                        recommendedAction:
                          description: Replaces the event's action.
                          enum:
                          - NONE
                          - COMPONENT_RESET
                          - CONTACT_SUPPORT
                          - RUN_FIELDDIAG
                          - RESTART_VM
                          - RESTART_BM
                          - REPLACE_VM
                          - RUN_DCGMEUD
                          - CUSTOM
                          - UNKNOWN
                          - null
                          nullable: true
                          type: string
                        when:
                          description: A CEL expression over `event`, in which recommendedAction is a name.
                          type: string
                      required:
                      - name
                      - when
                      type: object
                    maxItems: 128
                    type: array
                  repair:
                    default: {}
                    description: How a drained node is repaired.
                    properties:
                      actions:
                        additionalProperties:
                          properties:
                            apiVersion:
                              description: The resource's group and version.
                              nullable: true
                              type: string
                            attempts:
                              description: How often it is tried on one machine within the window. The default is 2.
                              format: int32
                              maximum: 16.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            condition:
                              description: The type of the condition that is True on success and False on failure.
                              nullable: true
                              type: string
                            group:
                              description: |-
                                Actions of one group stand in for each other, and share their attempts. Haulout's own kinds default to restart,
                                terminate, reset and external, and others to the kind.
                              nullable: true
                              type: string
                            kind:
                              description: |-
                                RebootNode, TerminateNode, GPUReset or ExternalRemediationRequest, which Haulout carries out itself. Any other
                                kind needs apiVersion, template and condition.
                              type: string
                            namespace:
                              description: Its namespace, if it has one.
                              nullable: true
                              type: string
                            perGPU:
                              description: >-
                                The repair is for the fault's GPU_UUID alone. The default is true only for a
                                GPUReset.
                              nullable: true
                              type: boolean
                            supersededBy:
                              description: >-
                                Groups whose repair also cures what this one does. The default for a GPUReset
                                is restart.
                              items:
                                type: string
                              nullable: true
                              type: array
                            template:
                              description: A Go template that gives the resource as YAML.
                              nullable: true
                              type: string
                            timeout:
                              description: >-
                                For another controller's kind, how long it may take before it counts as failed.
                                The default is no limit.
                              maxLength: 64
                              nullable: true
                              pattern: >-
                                ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                              type: string
                          required:
                          - kind
                          type: object
                        description: |-
                          The repair for each recommended or custom action. One that is not listed needs a person. By default
                          COMPONENT_RESET, RESTART_VM and RESTART_BM make a RebootNode, and REPLACE_VM a TerminateNode.
                        maxProperties: 64
                        nullable: true
                        type: object
                      collectLogs:
                        description: Collect logs from the node before each repair.
                        nullable: true
                        properties:
                          sosReport:
                            description: Also run the host's `sos report`.
                            type: boolean
                          timeout:
                            description: The repair goes ahead after this long in any case. The default is 10m.
                            maxLength: 64
                            nullable: true
                            pattern: >-
                              ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                            type: string
                          uploadURL:
                            description: >-
                              Each file is sent by HTTP PUT to URL/NODE/TIME/FILE. Without it, the files only
                              stay on the host.
                            nullable: true
                            type: string
                            x-kubernetes-validations:
                            - message: >-
                                every agent and viewer can read this, so put a URL with a signature or a
                                password in uploadURLSecret
                              rule: "!self.contains('?') && !self.contains('@')"
                          uploadURLSecret:
                            description: >-
                              A Secret in the operator's namespace that has such a URL under the key url. It
                              takes the place of uploadURL.
                            nullable: true
                            type: string
                        type: object
                      disabledKinds:
                        description: Kinds of request that are refused, whoever makes them.
                        items:
                          enum:
                          - RebootNode
                          - TerminateNode
                          - GPUReset
                          - ExternalRemediationRequest
                          type: string
                        type: array
                      exclude:
                        description: Nodes that are never rebooted, reset or terminated on request, whoever asks.
                        items:
                          properties:
                            matchExpressions:
                              items:
                                properties:
                                  key:
                                    maxLength: 317
                                    pattern: >-
                                      ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      maxLength: 63
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                                x-kubernetes-validations:
                                - message: give values with In and NotIn, and none with Exists and DoesNotExist
                                  rule: >-
                                    (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                    0)
                              maxItems: 64
                              type: array
                            matchLabels:
                              additionalProperties:
                                maxLength: 63
                                type: string
                              maxProperties: 64
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        maxItems: 16
                        type: array
                      ladder:
                        description: |-
                          Actions, mildest first. When the attempts of one's group are spent, the next is tried, and after the last a
                          person is asked. The default is COMPONENT_RESET and RESTART_BM, if they are in `actions`.
                        items:
                          type: string
                        maxItems: 16
                        nullable: true
                        type: array
                      preferPod:
                        description: >-
                          Reboot a node that is Ready by a pod, and use the provider only for one that is
                          not.
                        type: boolean
                      provider:
                        description: >-
                          What reboots and terminates nodes. The default is a pod on the node, which can
                          only reboot.
                        maxProperties: 1
                        nullable: true
                        properties:
                          aws:
                            description: Amazon EC2.
                            nullable: true
                            properties:
                              endpoint:
                                description: The URL of the EC2 API. The default is the region's.
                                nullable: true
                                type: string
                              region:
                                description: A node in another region is refused. The default is the operator's AWS_REGION.
                                nullable: true
                                type: string
                            type: object
                          azure:
                            description: Azure virtual machines, alone or in scale sets.
                            nullable: true
                            properties:
                              clientID:
                                description: >-
                                  The client ID of the identity to use. The default is the operator's
                                  AZURE_CLIENT_ID.
                                nullable: true
                                type: string
                              endpoint:
                                description: >-
                                  The URL of Azure Resource Manager. The default is
                                  `https://management.azure.com`.
                                nullable: true
                                type: string
                              resourceGroup:
                                description: A node in another resource group is refused.
                                nullable: true
                                type: string
                              subscription:
                                description: A subscription ID. A node in another subscription is refused.
                                nullable: true
                                type: string
                            type: object
                          gcp:
                            description: Google Compute Engine.
                            nullable: true
                            properties:
                              endpoint:
                                description: >-
                                  The URL of the Compute Engine API. The default is
                                  `https://compute.googleapis.com`.
                                nullable: true
                                type: string
                              project:
                                description: A project ID. A node in another project is refused.
                                nullable: true
                                type: string
                              region:
                                description: A node in another region is refused.
                                nullable: true
                                type: string
                            type: object
                          manual:
                            description: Somebody else acts, and then sets the request's SignalSent condition.
                            nullable: true
                            type: object
                          plugin:
                            description: A gRPC server that speaks NVSentinel's CSPProviderService.
                            nullable: true
                            properties:
                              caSecret:
                                description: |-
                                  A Secret in the operator's namespace whose ca.crt signs the server's certificate. The default is the system's
                                  authorities.
                                nullable: true
                                type: string
                              endpoint:
                                description: |-
                                  `https://HOST:PORT`, or `http://HOST:PORT` for plaintext, which sends no token. The default is
                                  `https://janitor-provider.nvsentinel.svc.cluster.local:50051`.
                                nullable: true
                                type: string
                              tokenFile:
                                description: |-
                                  A file in the operator's pod that holds the Bearer token. It is read for each call. The default is
                                  /var/run/secrets/haulout/plugin/token.
                                nullable: true
                                type: string
                            type: object
                          redfish:
                            description: >-
                              Each node's BMC. It can reboot a node that is too dead to run a pod, but cannot
                              terminate one.
                            nullable: true
                            properties:
                              endpoint:
                                description: |-
                                  The BMC's URL, in which `{node}` stands for the node's name, such as `https://{node}.bmc.example.com`. Where a
                                  BMC has several systems, add the path of one. The Secret's NODE.endpoint comes first.
                                nullable: true
                                type: string
                              insecure:
                                description: >-
                                  Accept any certificate, and plain HTTP. Whoever is on the path can then read
                                  the password.
                                type: boolean
                              resetType:
                                description: >-
                                  How a node that is on is reset. The default is PowerCycle where the BMC offers
                                  it, and otherwise ForceRestart.
                                enum:
                                - PowerCycle
                                - FullPowerCycle
                                - ForceRestart
                                - GracefulRestart
                                - null
                                nullable: true
                                type: string
                              secret:
                                description: |-
                                  A Secret in the operator's namespace with the keys username, password and, for a private authority, ca.crt. A
                                  key such as NODE.password or NODE.endpoint applies to that node alone.
                                type: string
                            required:
                            - secret
                            type: object
                        type: object
                      window:
                        description: >-
                          How long the attempts of a machine's earlier incidents count. The default is
                          24h.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                    type: object
                  repeatOffenders:
                    description: >-
                      Keeps a machine that fails again and again out for a person. It is on by
                      default.
                    nullable: true
                    properties:
                      enabled:
                        description: False repairs a machine however often it fails.
                        nullable: true
                        type: boolean
                      incidents:
                        description: The incident at which a machine stays out. The default is 3.
                        format: int32
                        minimum: 2.0
                        nullable: true
                        type: integer
                      window:
                        description: How far back incidents count, if they are kept that long. The default is 168h.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                    type: object
                  rules:
                    description: |-
                      Every rule that matches a fault applies. Without this field, every fatal fault cordons its node unless the node
                      has an opt-out label. With an empty list, none does.
                    items:
                      properties:
                        all:
                          description: The rule matches if all of these hold.
                          items:
                            properties:
                              event:
                                description: >-
                                  A CEL expression over `event`, in which enums are numbers and empty lists are
                                  null.
                                nullable: true
                                type: string
                              node:
                                description: A CEL expression over `node`, which has the Node's metadata and spec.
                                nullable: true
                                type: string
                            type: object
                          maxItems: 32
                          type: array
                        any:
                          description: It also matches if any of these holds.
                          items:
                            properties:
                              event:
                                description: >-
                                  A CEL expression over `event`, in which enums are numbers and empty lists are
                                  null.
                                nullable: true
                                type: string
                              node:
                                description: A CEL expression over `node`, which has the Node's metadata and spec.
                                nullable: true
                                type: string
                            type: object
                          maxItems: 32
                          type: array
                        cordon:
                          default: true
                          description: >-
                            Whether to cordon. A node is cordoned in any case before a pod is removed or a
                            repair starts.
                          type: boolean
                        label:
                          description: A label to add.
                          nullable: true
                          properties:
                            key:
                              description: The label's key.
                              type: string
                            value:
                              default: ""
                              description: The label's value.
                              type: string
                          required:
                          - key
                          type: object
                        name:
                          description: It goes into the cordon-reason label.
                          type: string
                        priority:
                          default: 0
                          description: The highest decides a label's value and a taint's effect.
                          format: int32
                          type: integer
                        taint:
                          description: A taint to add. Removing it cancels, as an uncordon does.
                          nullable: true
                          properties:
                            effect:
                              description: The taint's effect.
                              enum:
                              - NoSchedule
                              - PreferNoSchedule
                              - NoExecute
                              type: string
                            key:
                              description: The taint's key.
                              type: string
                            value:
                              default: ""
                              description: The taint's value.
                              type: string
                          required:
                          - effect
                          - key
                          type: object
                      required:
                      - name
                      type: object
                    maxItems: 128
                    nullable: true
                    type: array
                type: object
              healthGate:
                description: Stops a rollout whose nodes turn faulty.
                nullable: true
                properties:
                  rollback:
                    description: >-
                      Return a rollout to the last packages that completed when a node fails the
                      gate. That happens once.
                    type: boolean
                  soak:
                    description: >-
                      For this long after a node's update, a fatal fault on it is the rollout's
                      failure, and its batch stays open.
                    maxLength: 64
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                required:
                - soak
                type: object
              jobs:
                description: How work is fitted around jobs.
                properties:
                  deadline:
                    description: |-
                      How long a rollout waits for the jobs of a node that it has cordoned. They then get their notice and are
                      evicted. The default is no limit, and 0 waits for none.
                    maxLength: 64
                    nullable: true
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  faultNotice:
                    description: The same for a fault. The default is 0.
                    maxLength: 64
                    nullable: true
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  ignoreAutoscalerAnnotations:
                    description: >-
                      Let planned work evict pods that have only an autoscaler's or the descheduler's
                      annotation against eviction.
                    type: boolean
                  notice:
                    description: >-
                      How long before planned work removes a pod it is told so, by an annotation and
                      an Event. The default is 0.
                    maxLength: 64
                    nullable: true
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  preferIdle:
                    default: true
                    description: |-
                      Rollouts take nodes with no GPU pod first, and under a small budget they steer new jobs to the nodes that they
                      have finished. Nodes whose jobs must be waited for go last in any case.
                    type: boolean
                  together:
                    default: true
                    description: >-
                      Rollouts take the nodes of one job or serving group together, where the budget
                      allows.
                    type: boolean
                type: object
              maxUnavailable:
                default: 10%
                description: |-
                  How many of the pool's nodes may be out of service at once, for all reasons together. A count, or a percentage
                  that is rounded down. 0 stops all work, and any other value allows at least one node.
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write a count such as 2, without quotes, or a percentage from 0% to 100%
                  rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')"
              monitors:
                description: What the built-in monitors look for on the pool's nodes.
                properties:
                  bmc:
                    description: >-
                      Fans and power supplies, as the BMC sees them. It runs only where the repair
                      provider is Redfish.
                    properties:
                      mode:
                        description: The default is Act.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                    type: object
                  cloudNotices:
                    description: A cloud's notices of maintenance.
                    properties:
                      aws:
                        description: Ask AWS Health. Set this or gcp, or else no cloud is asked.
                        nullable: true
                        properties:
                          endpoint:
                            description: The URL of the Health API. The default is that of the region's partition.
                            nullable: true
                            type: string
                          region:
                            description: The region of the nodes. The default is the operator's AWS_REGION.
                            nullable: true
                            type: string
                        type: object
                      gcp:
                        description: Ask Google's Cloud Logging.
                        nullable: true
                        properties:
                          endpoint:
                            description: >-
                              The URL of the Cloud Logging API. The default is
                              `https://logging.googleapis.com`.
                            nullable: true
                            type: string
                          logFilter:
                            description: >-
                              A Cloud Logging query that the entries must match. The default selects the
                              project's system events.
                            nullable: true
                            type: string
                          project:
                            description: The ID of the nodes' project.
                            type: string
                        required:
                        - project
                        type: object
                      leadTime:
                        description: The fault opens this long before the maintenance starts. The default is 30m.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      mode:
                        description: The default is Act.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                      pollInterval:
                        description: How often the cloud is asked. The default is 1m.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      settleTime:
                        description: >-
                          The fault clears this long after the maintenance has ended, once the node is
                          Ready. The default is 15m.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                    type: object
                  gpu:
                    description: The state of the GPUs, through NVML.
                    properties:
                      checks:
                        description: Modes for single checks. None can do more than the monitor's mode allows.
                        items:
                          properties:
                            mode:
                              description: The default is Report for GpuDcgmUnresponsive, and Act for the others.
                              enum:
                              - Act
                              - Report
                              - "Off"
                              type: string
                            name:
                              description: A check of the GPU monitor, by NVSentinel's name for it.
                              enum:
                              - GpuAllWatch
                              - GpuDriverWatch
                              - GpuMemWatch
                              - GpuNvlinkWatch
                              - GpuPcieWatch
                              - GpuThermalWatch
                              - GpuThermalMarginWatch
                              - GpuPowerWatch
                              - GpuInforomWatch
                              - GpuDcgmUnresponsive
                              type: string
                          required:
                          - mode
                          - name
                          type: object
                        maxItems: 16
                        type: array
                      confirmAfter:
                        description: >-
                          How long a missing GPU, a bad link or a slowdown must last to be a fault, up to
                          1h. The default is 1m.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      expectedGpus:
                        description: How many GPUs each node has. Fewer is a fault, even at the node's first boot.
                        format: uint8
                        maximum: 255.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      interval:
                        description: The rest between two probes, from 1s to 1h. The default is 15s.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      mode:
                        description: The default is Act.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                      suppressedCodes:
                        description: >-
                          Codes that are never reported, such as DCGM_FR_NVLINK_DOWN. One that the
                          monitor does not have is ignored.
                        items:
                          maxLength: 128
                          type: string
                        maxItems: 256
                        type: array
                      timeout:
                        description: >-
                          How long the driver may take over one GPU before it counts as hung, from 1s to
                          1h. The default is 45s.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                    type: object
                  host:
                    description: PCIe, memory, drives, fans and power supplies, as the host's kernel sees them.
                    properties:
                      mode:
                        description: The default is Act.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                    type: object
                  kernelLog:
                    description: Errors of GPUs, NICs and the host in the kernel log.
                    properties:
                      cancellations:
                        description: Xids that end others on the same GPU. The default is that 162 ends 163.
                        items:
                          description: An Xid that ends others.
                          properties:
                            cancelErrorCodes:
                              description: The Xids that it ends.
                              items:
                                type: string
                              maxItems: 32
                              minItems: 1
                              type: array
                            onErrorCode:
                              description: The Xid that reports the recovery, such as "162".
                              type: string
                          required:
                          - cancelErrorCodes
                          - onErrorCode
                          type: object
                        maxItems: 64
                        nullable: true
                        type: array
                      checks:
                        additionalProperties:
                          description: >-
                            Act lets a monitor's faults quarantine the node. Report only shows and exports
                            them. Off stops the monitor.
                          enum:
                          - Act
                          - Report
                          - "Off"
                          type: string
                        description: |-
                          A mode by check: SysLogsXIDError, SysLogsSXIDError, SysLogsGPUFallenOff, SysLogsGPUDriverError and
                          SysLogsHostError, which default to Act, and SysLogsNICDriverError, which defaults to Report.
                        type: object
                      mode:
                        description: The default is Act. Report and Off outrank the modes of the checks and patterns.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                      nicPatterns:
                        additionalProperties:
                          description: >-
                            Act lets a monitor's faults quarantine the node. Report only shows and exports
                            them. Off stops the monitor.
                          enum:
                          - Act
                          - Report
                          - "Off"
                          type: string
                        description: >-
                          A mode by NIC pattern, such as cmd_exec_timeout. The default is the mode of
                          SysLogsNICDriverError.
                        type: object
                      xidActions:
                        additionalProperties:
                          description: The repair that a monitor recommends.
                          enum:
                          - NONE
                          - COMPONENT_RESET
                          - CONTACT_SUPPORT
                          - RUN_FIELDDIAG
                          - RESTART_VM
                          - RESTART_BM
                          - REPLACE_VM
                          - RUN_DCGMEUD
                          - CUSTOM
                          - UNKNOWN
                          type: string
                        description: >-
                          An action by Xid, such as "109" or "145.RLW_REMAP", in place of the built-in
                          one. Any but NONE is fatal.
                        type: object
                    type: object
                  labels:
                    description: Keep the node labels that NVSentinel's own monitors select on. `{}` turns it on.
                    nullable: true
                    properties:
                      assumeDriverInstalled:
                        description: Give every GPU node driver.installed. It is for drivers that no pod installs.
                        type: boolean
                      counts:
                        description: >-
                          The devices to count. The default counts GPUs and NICs. An empty list counts
                          none.
                        items:
                          properties:
                            current:
                              description: >-
                                A CEL expression over `node` that gives the count. A node for which it fails
                                keeps the labels that it has.
                              type: string
                            expected:
                              description: The first that selects a node says what is expected of it instead.
                              items:
                                properties:
                                  count:
                                    description: How many devices it should have.
                                    format: int32
                                    minimum: 0.0
                                    type: integer
                                  matchLabels:
                                    additionalProperties:
                                      type: string
                                    default: {}
                                    description: The node must have all of these labels.
                                    type: object
                                required:
                                - count
                                type: object
                              maxItems: 64
                              type: array
                            groupBy:
                              description: >-
                                The highest count is expected of all the pool's nodes that agree in these
                                labels.
                              items:
                                type: string
                              maxItems: 16
                              type: array
                            name:
                              description: Its labels are NAME.count.current and NAME.count.expected.
                              type: string
                          required:
                          - current
                          - name
                          type: object
                        maxItems: 8
                        nullable: true
                        type: array
                      kataLabel:
                        description: A node label that marks Kata nodes, besides katacontainers.io/kata-runtime.
                        nullable: true
                        type: string
                    type: object
                  nic:
                    description: The link state and counters of InfiniBand, RoCE and EFA ports.
                    properties:
                      counters:
                        description: Changes to the counters. One that is not listed keeps its defaults.
                        items:
                          properties:
                            enabled:
                              description: Whether it is watched. The default for a listed counter is true.
                              nullable: true
                              type: boolean
                            fatal:
                              description: Whether a breach is fatal.
                              nullable: true
                              type: boolean
                            name:
                              description: The counter, such as link_downed.
                              type: string
                            per:
                              description: The time in which it may rise by the threshold.
                              enum:
                              - Poll
                              - Second
                              - Minute
                              - Hour
                              - null
                              nullable: true
                              type: string
                            threshold:
                              description: >-
                                It may rise by this much and no more. A counter that is off by default needs
                                one.
                              format: double
                              nullable: true
                              type: number
                          required:
                          - name
                          type: object
                        maxItems: 64
                        type: array
                      disabledChecks:
                        description: The checks that do not run.
                        items:
                          enum:
                          - InfiniBandStateCheck
                          - EthernetStateCheck
                          - InfiniBandCharDeviceCheck
                          - InfiniBandDegradationCheck
                          - EthernetDegradationCheck
                          - NicCapacityCheck
                          type: string
                        maxItems: 6
                        type: array
                      exclude:
                        description: Regular expressions. A device is left out if one is found in its name.
                        items:
                          type: string
                        maxItems: 64
                        type: array
                      expectedPorts:
                        description: >-
                          How many ports each node has on its fabric, which is the link layer of most
                          watched ports. Fewer is a fault.
                        format: uint8
                        maximum: 255.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      expectedRate:
                        description: The rate of each of those ports, in Gb/s. A slower one is a fault.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                      grace:
                        description: >-
                          How long after a boot, or after a device appears, its ports raise nothing. The
                          default is 5m.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      include:
                        description: >-
                          Regular expressions. If there are any, exactly the devices that they match are
                          watched, whatever they are.
                        items:
                          type: string
                        maxItems: 64
                        type: array
                      interval:
                        description: The time between polls, from 10ms to 10m. The default is 1s.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      mode:
                        description: The default is Report.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                      readTimeout:
                        description: A poll that takes longer makes the monitor blind. The default is 30s.
                        maxLength: 64
                        nullable: true
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                    type: object
                  objects:
                    description: Kubernetes objects that a CEL expression finds unhealthy.
                    properties:
                      mode:
                        description: The default is Act.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                      policies:
                        description: Without any, nothing is watched.
                        items:
                          properties:
                            event:
                              description: What is reported while `when` holds.
                              properties:
                                componentClass:
                                  description: The kind of part, such as Node.
                                  type: string
                                customRecommendedAction:
                                  description: Names the action when recommendedAction is CUSTOM.
                                  type: string
                                drainOverrides:
                                  description: Forces or skips the drain.
                                  nullable: true
                                  properties:
                                    force:
                                      type: boolean
                                    skip:
                                      type: boolean
                                  type: object
                                errorCode:
                                  description: The event's codes.
                                  items:
                                    type: string
                                  maxItems: 16
                                  type: array
                                isFatal:
                                  description: Whether the node is unfit for work.
                                  type: boolean
                                message:
                                  description: What happened, for people.
                                  type: string
                                quarantineOverrides:
                                  description: Forces or skips the quarantine.
                                  nullable: true
                                  properties:
                                    force:
                                      type: boolean
                                    skip:
                                      type: boolean
                                  type: object
                                recommendedAction:
                                  description: The default is CONTACT_SUPPORT.
                                  enum:
                                  - NONE
                                  - COMPONENT_RESET
                                  - CONTACT_SUPPORT
                                  - RUN_FIELDDIAG
                                  - RESTART_VM
                                  - RESTART_BM
                                  - REPLACE_VM
                                  - RUN_DCGMEUD
                                  - CUSTOM
                                  - UNKNOWN
                                  - null
                                  nullable: true
                                  type: string
                              type: object
                            mode:
                              description: Report or Off, for this policy alone.
                              enum:
                              - Act
                              - Report
                              - "Off"
                              - null
                              nullable: true
                              type: string
                            name:
                              description: The checkName of its events.
                              type: string
                            node:
                              description: >-
                                A CEL expression like `when` that gives the node's name. The default is the
                                object's name.
                              nullable: true
                              type: string
                            resource:
                              description: What to watch. The operator needs the right to list and watch it.
                              properties:
                                apiVersion:
                                  description: Such as v1 or apps/v1.
                                  type: string
                                fieldSelector:
                                  description: As for `kubectl get --field-selector`.
                                  nullable: true
                                  type: string
                                kind:
                                  description: Such as Node.
                                  type: string
                                labelSelector:
                                  description: As for `kubectl get --selector`.
                                  nullable: true
                                  type: string
                                namespace:
                                  description: The default is every namespace.
                                  nullable: true
                                  type: string
                              required:
                              - apiVersion
                              - kind
                              type: object
                            when:
                              description: >-
                                A CEL expression over `resource`, `now` and `lookup(apiVersion, kind,
                                namespace, name)`. True means unhealthy.
                              type: string
                          required:
                          - event
                          - name
                          - resource
                          - when
                          type: object
                        maxItems: 64
                        type: array
                    type: object
                  patterns:
                    description: Faults that recur.
                    properties:
                      mode:
                        description: The default is Report.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                      rules:
                        description: >-
                          Changes to the stock rules, and rules of your own. A stock rule that is not
                          listed keeps its defaults.
                        items:
                          properties:
                            across:
                              description: For Spread, what must differ, in the same terms.
                              items:
                                type: string
                              maxItems: 4
                              nullable: true
                              type: array
                            action:
                              description: The default is CONTACT_SUPPORT.
                              enum:
                              - NONE
                              - COMPONENT_RESET
                              - CONTACT_SUPPORT
                              - RUN_FIELDDIAG
                              - RESTART_VM
                              - RESTART_BM
                              - REPLACE_VM
                              - RUN_DCGMEUD
                              - CUSTOM
                              - UNKNOWN
                              - null
                              nullable: true
                              type: string
                            count:
                              description: How many it takes. The default is 2.
                              format: int32
                              maximum: 32.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            enabled:
                              description: False turns the rule off, and ends its faults.
                              nullable: true
                              type: boolean
                            events:
                              description: The events that count. A rule of your own needs this.
                              nullable: true
                              properties:
                                checks:
                                  description: The event's check is one of these. The default is any.
                                  items:
                                    type: string
                                  maxItems: 16
                                  type: array
                                codes:
                                  description: >-
                                    Its code is one of these, where "145" also stands for 145.SUBCODE. The default
                                    is any.
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                exceptCodes:
                                  description: Its code is none of these.
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                fatal:
                                  description: It is fatal, or it is not. The default is either.
                                  nullable: true
                                  type: boolean
                                register:
                                  description: Of the seven registers of its Xid 74, one bit is set, and that is one of these.
                                  nullable: true
                                  properties:
                                    bits:
                                      description: The bits, of which 0 is the lowest.
                                      items:
                                        format: int32
                                        type: integer
                                      maxItems: 32
                                      minItems: 1
                                      type: array
                                    index:
                                      description: The register, from 0 to 6.
                                      format: int32
                                      maximum: 6.0
                                      minimum: 0.0
                                      type: integer
                                  required:
                                  - bits
                                  - index
                                  type: object
                              type: object
                            fatal:
                              description: >-
                                Whether the fault is fatal. Where an action is set, the default is true unless
                                that is NONE.
                              nullable: true
                              type: boolean
                            gap:
                              description: "For Count and Solo: events no further apart than this are one burst, and count once. The default is 0, for none."
                              maxLength: 64
                              nullable: true
                              pattern: >-
                                ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                              type: string
                            kind:
                              description: The default is Count.
                              enum:
                              - Count
                              - Spread
                              - Solo
                              - Alone
                              - Remediations
                              - null
                              nullable: true
                              type: string
                            message:
                              description: What the pattern means, for people.
                              maxLength: 512
                              nullable: true
                              type: string
                            name:
                              description: >-
                                The check that it raises. With a stock rule's name, the fields that are set
                                replace that rule's.
                              type: string
                            per:
                              description: |-
                                What is counted apart: entity types, `GPU` for the GPU however it is named, and `code`. The default is the node
                                as a whole.
                              items:
                                type: string
                              maxItems: 4
                              nullable: true
                              type: array
                            window:
                              description: How long each one counts, up to 720h. The default is 24h.
                              maxLength: 64
                              nullable: true
                              pattern: >-
                                ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 64
                        type: array
                    type: object
                  slurm:
                    description: The reasons for which Slurm drains a node.
                    properties:
                      labelSelector:
                        description: >-
                          Selects the slurmd pods. The default is
                          `app.kubernetes.io/name=slurmd,app.kubernetes.io/component=worker`.
                        nullable: true
                        type: string
                      mode:
                        description: The default is Act.
                        enum:
                        - Act
                        - Report
                        - "Off"
                        - null
                        nullable: true
                        type: string
                      namespace:
                        description: The namespace of the slurmd pods. Without it, nothing is watched.
                        nullable: true
                        type: string
                      patterns:
                        description: |-
                          Each is tried on every part of the reason. The default makes a part that starts with `[HC]` a non-fatal
                          SlurmHealthCheck.
                        items:
                          properties:
                            checkName:
                              description: The checkName of its events.
                              type: string
                            event:
                              description: What is reported. Without a message, the part is the message.
                              properties:
                                componentClass:
                                  description: The kind of part, such as Node.
                                  type: string
                                customRecommendedAction:
                                  description: Names the action when recommendedAction is CUSTOM.
                                  type: string
                                drainOverrides:
                                  description: Forces or skips the drain.
                                  nullable: true
                                  properties:
                                    force:
                                      type: boolean
                                    skip:
                                      type: boolean
                                  type: object
                                errorCode:
                                  description: The event's codes.
                                  items:
                                    type: string
                                  maxItems: 16
                                  type: array
                                isFatal:
                                  description: Whether the node is unfit for work.
                                  type: boolean
                                message:
                                  description: What happened, for people.
                                  type: string
                                quarantineOverrides:
                                  description: Forces or skips the quarantine.
                                  nullable: true
                                  properties:
                                    force:
                                      type: boolean
                                    skip:
                                      type: boolean
                                  type: object
                                recommendedAction:
                                  description: The default is CONTACT_SUPPORT.
                                  enum:
                                  - NONE
                                  - COMPONENT_RESET
                                  - CONTACT_SUPPORT
                                  - RUN_FIELDDIAG
                                  - RESTART_VM
                                  - RESTART_BM
                                  - REPLACE_VM
                                  - RUN_DCGMEUD
                                  - CUSTOM
                                  - UNKNOWN
                                  - null
                                  nullable: true
                                  type: string
                              type: object
                            regex:
                              description: A regular expression, which may match anywhere in the part.
                              type: string
                          required:
                          - checkName
                          - event
                          - regex
                          type: object
                        maxItems: 64
                        nullable: true
                        type: array
                      reasonDelimiter:
                        description: A drain's reason is split at this. The default is a semicolon and a space.
                        nullable: true
                        type: string
                    type: object
                type: object
              neighbours:
                description: What other controllers are told about a held node.
                properties:
                  conditions:
                    default: true
                    description: >-
                      Publish MaintenancePlanned, DrainInProgress, Drained and MaintenanceInProgress
                      on the Node.
                    type: boolean
                  paceDriverUpgrades:
                    description: >-
                      Keep the GPU Operator's skip label on each node until its turn for a driver
                      upgrade has come, and it is drained.
                    type: boolean
                  shield:
                    default: true
                    description: Keep cluster-autoscaler and Karpenter from removing a node while it is held.
                    type: boolean
                type: object
              nodeSelector:
                description: |-
                  The nodes of the pool. Empty selects every node. Where several policies select a node, the one whose selector
                  has the most requirements governs it, and then the first by name.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: give values with In and NotIn, and none with Exists and DoesNotExist
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              notifications:
                description: >-
                  Who is told when a node of the pool needs a person, its breaker trips or a
                  rollout on it stops.
                items:
                  properties:
                    secret:
                      description: |-
                        A Secret in the operator's namespace with the key url. It may also have token, a Bearer token, and ca.crt, for a
                        private authority.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                      type: string
                    type:
                      description: Slack posts to an incoming webhook. Webhook posts Haulout's own JSON.
                      enum:
                      - Slack
                      - Webhook
                      type: string
                  required:
                  - secret
                  - type
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-map-keys:
                - secret
                x-kubernetes-list-type: map
              reservedForRepairs:
                description: "The part of maxUnavailable that only repairs may use: a count, or a percentage of it. One slot is always left."
                nullable: true
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - message: write a count such as 2, without quotes, or a percentage from 0% to 100%
                  rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')"
              topology:
                description: Limits rollouts by rack, NVLink domain or any other node label.
                nullable: true
                properties:
                  key:
                    description: >-
                      The node label that names a domain, such as a rack. A node without it is a
                      domain of its own.
                    type: string
                  maxDomains:
                    description: >-
                      How many domains may have nodes out for rollouts at once. The default is any
                      number.
                    format: int32
                    minimum: 1.0
                    nullable: true
                    type: integer
                  wholeDomain:
                    default: false
                    description: Take a domain's nodes out together, where the budget allows.
                    type: boolean
                required:
                - key
                type: object
              validation:
                description: Tests that a node must pass before it takes work.
                properties:
                  after:
                    default: []
                    description: When a node must pass before it takes work. Rollout means one that cordoned it.
                    items:
                      enum:
                      - Repair
                      - Rollout
                      - NewNode
                      type: string
                    maxItems: 3
                    type: array
                  idle:
                    description: Tests idle nodes regularly, without taking them out of service.
                    nullable: true
                    properties:
                      atOnce:
                        description: How many nodes are tested at a time. The default is 2.
                        format: int32
                        minimum: 1.0
                        nullable: true
                        type: integer
                      every:
                        description: How old a node's result may get.
                        maxLength: 64
                        pattern: >-
                          ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      tests:
                        description: >-
                          Names of tests that run on one node. The default is all such without onRequest,
                          or else built-in.
                        items:
                          type: string
                        maxItems: 16
                        type: array
                    required:
                    - every
                    type: object
                  tests:
                    default: []
                    description: They run in this order.
                    items:
                      properties:
                        floors:
                          additionalProperties:
                            format: double
                            type: number
                          description: The lowest value that passes, by the name of a figure in the output.
                          type: object
                        name:
                          description: Names it in pods, messages and ValidationRequests.
                          maxLength: 40
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                          type: string
                        nodes:
                          description: It runs on up to this many nodes together. The default is 1.
                          format: int32
                          maximum: 256.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        onRequest:
                          default: false
                          description: It runs only for a ValidationRequest that names it.
                          type: boolean
                        output:
                          description: What its first container prints. Without this, only the exit codes count.
                          enum:
                          - NcclTests
                          - Nvbandwidth
                          - GpuBurn
                          - IbWriteBw
                          - DcgmiDiag
                          - Figures
                          - null
                          nullable: true
                          type: string
                        template:
                          description: >-
                            A pod template. It runs on the node, in the operator's namespace. Only the test
                            named built-in needs none.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        timeout:
                          description: The default is 30m.
                          maxLength: 64
                          nullable: true
                          pattern: >-
                            ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                          type: string
                        tolerancePercent:
                          description: >-
                            How far a figure may be below the median of like nodes. The default is 10, and
                            100 compares nothing.
                          format: int32
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      required:
                      - name
                      type: object
                    maxItems: 16
                    type: array
                type: object
              windows:
                description: When rollouts may begin on a node. The default is any time.
                nullable: true
                properties:
                  applyToRepairs:
                    default: false
                    description: >-
                      Drains, repairs and people's requests wait too. A faulty node is still cordoned
                      at once.
                    type: boolean
                  freezes:
                    description: Times at which nothing begins, whatever the windows say.
                    items:
                      properties:
                        from:
                          description: When it begins, with its offset.
                          format: date-time
                          type: string
                          x-kubernetes-validations:
                          - message: use a year before 9999
                            rule: self < timestamp('9999-01-01T00:00:00Z')
                        reason:
                          description: Shown by the work that waits.
                          maxLength: 200
                          minLength: 1
                          type: string
                        until:
                          description: When it ends.
                          format: date-time
                          type: string
                          x-kubernetes-validations:
                          - message: use a year before 9999
                            rule: self < timestamp('9999-01-01T00:00:00Z')
                      required:
                      - from
                      - reason
                      - until
                      type: object
                    maxItems: 128
                    type: array
                  open:
                    description: With none, any time outside a freeze will do.
                    items:
                      properties:
                        days:
                          description: The days on which it opens. The default is every day.
                          items:
                            enum:
                            - Mon
                            - Tue
                            - Wed
                            - Thu
                            - Fri
                            - Sat
                            - Sun
                            type: string
                          maxItems: 7
                          type: array
                        end:
                          description: On the next day, unless it is later than start.
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                        start:
                          description: By the wall clock, such as "22:00".
                          pattern: ^([01][0-9]|2[0-3]):[0-5][0-9]$
                          type: string
                      required:
                      - end
                      - start
                      type: object
                    maxItems: 32
                    type: array
                  timeZone:
                    description: An IANA name, such as Europe/Berlin. The default is UTC.
                    nullable: true
                    type: string
                type: object
            type: object
            x-kubernetes-validations:
            - message: reservedForRepairs is a part of maxUnavailable, and is larger than it; lower it
              rule: "!has(self.reservedForRepairs) || type(self.reservedForRepairs) != int || type(self.maxUnavailable) != int || self.maxUnavailable == 0 || self.reservedForRepairs <= self.maxUnavailable"
          status:
            nullable: true
            properties:
              acceptedSpec:
                description: The last good spec, as JSON. It stays in force while the present one is refused.
                type: string
              conditions:
                default: []
                description: >-
                  Accepted, Misconfigured, BreakerTripped, RepairsWaiting, RivalRunning and
                  NotificationsFailing.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              monitors:
                description: Whether each monitor that runs in the operator can see.
                items:
                  properties:
                    name:
                      description: objects/NAME, slurm, cloudNotices or labels.
                      type: string
                    reason:
                      description: The cause, and the remedy.
                      type: string
                    state:
                      description: >-
                        Blind means that the health of its nodes is unknown. Absent means that it has
                        nothing to do.
                      enum:
                      - Watching
                      - Blind
                      - Absent
                      - "Off"
                      type: string
                  required:
                  - name
                  - state
                  type: object
                maxItems: 128
                type: array
              namespace:
                description: Where the operator runs. The commands find it by this.
                type: string
              observedGeneration:
                default: 0
                description: The generation that the conditions are about.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: FleetPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: hardwarerepairs.haulout.dev
spec:
  group: haulout.dev
  names:
    categories:
    - haulout
    kind: HardwareRepair
    plural: hardwarerepairs
    shortNames:
    - rma
    singular: hardwarerepair
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.parkTime
      name: Parked
      type: date
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Drains a machine and parks it outside the budget, until it is back from repair
          and has passed its tests
        properties:
          spec:
            properties:
              done:
                default: false
                description: >-
                  The machine is back. It gets the rollouts that it missed and its policy's
                  default tests, and then takes jobs.
                type: boolean
              evict:
                default: false
                description: >-
                  Evict its pods. Without this, it is drained as its FleetPolicy says, which by
                  default waits for them to end.
                type: boolean
              nodeName:
                description: The machine's Node.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: nodeName cannot change; create another HardwareRepair
                  rule: self == oldSelf
              reason:
                description: What is wrong, or the vendor's ticket.
                maxLength: 500
                minLength: 1
                type: string
            required:
            - nodeName
            - reason
            type: object
          status:
            nullable: true
            properties:
              completionTime:
                description: When it ended.
                format: date-time
                nullable: true
                type: string
              machine:
                description: >-
                  The machine's provider ID and system UUID. Any new Node that has one of them is
                  parked too.
                items:
                  type: string
                type: array
              message:
                description: What it waits for, and what a person can do.
                type: string
              nodeName:
                description: The name under which the machine last registered.
                type: string
              parkTime:
                description: Since when it has been drained, and outside the budget.
                format: date-time
                nullable: true
                type: string
              phase:
                description: >-
                  Waiting, Draining, Parked or Returning. Succeeded or Cancelled once it has
                  ended, which is for good.
                type: string
            required:
            - message
            - phase
            type: object
        required:
        - spec
        title: HardwareRepair
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: incidents.haulout.dev
spec:
  group: haulout.dev
  names:
    categories:
    - haulout
    kind: Incident
    plural: incidents
    singular: incident
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    - jsonPath: .status.faults[0]
      name: Fault
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "One incident on a faulty node: what was wrong, what was done, and what it waits for"
        properties:
          spec:
            properties:
              machine:
                description: The node's provider ID, or else its system UUID. Repairs are counted by it.
                type: string
              nodeName:
                type: string
              nodeUID:
                description: Which Node of that name it was.
                type: string
              systemUUID:
                description: >-
                  Its system UUID. A machine with the same provider ID and another UUID is a new
                  one.
                type: string
            required:
            - nodeName
            - nodeUID
            type: object
          status:
            nullable: true
            properties:
              completionTime:
                description: When it closed.
                format: date-time
                nullable: true
                type: string
              countsAgainstMachine:
                description: >-
                  Whether it counts towards a repeat offender. Forced quarantines, announced
                  maintenance and shared causes do not.
                nullable: true
                type: boolean
              drainTime:
                description: When the node was first drained for it.
                format: date-time
                nullable: true
                type: string
              exemptFromBreaker:
                description: >-
                  The quarantine was forced, taken over or for a dead node, so the circuit
                  breaker does not count it.
                type: boolean
              failedTests:
                description: How often the node failed a test after it had seemed to recover.
                format: uint32
                minimum: 0.0
                type: integer
              faults:
                default: []
                description: The faults that are open, or that were when it closed.
                items:
                  type: string
                type: array
              gpus:
                description: >-
                  The UUIDs of the GPUs that its faults named. It counts against whichever
                  machine has them.
                items:
                  type: string
                type: array
              message:
                description: What it waits for, and what a person can do.
                type: string
              phase:
                description: |-
                  Observed, DryRun, Waiting, Quarantined, Draining, Repairing, AwaitingRecovery, Validating or NeedsPerson while
                  it is open. Recovered, Cancelled, NodeGone or Parked once it is closed.
                type: string
              quarantineTime:
                description: When the node was cordoned, tainted or labelled for it.
                format: date-time
                nullable: true
                type: string
              repairs:
                description: The repairs that were tried, oldest first.
                items:
                  properties:
                    action:
                      description: The action in the policy.
                      type: string
                    completionTime:
                      description: When its outcome was seen.
                      format: date-time
                      nullable: true
                      type: string
                    group:
                      description: The group that it counts against.
                      type: string
                    id:
                      description: Unique to this attempt.
                      type: string
                    kind:
                      description: The kind of the resource that asked for it.
                      type: string
                    message:
                      description: Why it failed.
                      type: string
                    name:
                      description: That resource's name.
                      type: string
                    outcome:
                      description: Succeeded, Failed, TimedOut or Deleted, once that is known.
                      nullable: true
                      type: string
                    startTime:
                      description: When it was asked for.
                      format: date-time
                      type: string
                  required:
                  - action
                  - group
                  - id
                  - kind
                  - name
                  - startTime
                  type: object
                type: array
              sharedCause:
                description: What the node has in common with the others that failed together with it.
                type: string
              timeline:
                default: []
                description: Each change of phase and each repair, oldest first.
                items:
                  properties:
                    message:
                      type: string
                    phase:
                      type: string
                    seq:
                      default: 0
                      description: Counts up from 0, and is never used twice in an incident.
                      format: int64
                      type: integer
                    time:
                      description: >-
                        Time is a wrapper around time.Time which supports correct marshaling to YAML
                        and JSON.  Wrappers are provided for many of the factory methods that the time
                        package offers.
                      format: date-time
                      type: string
                  required:
                  - message
                  - phase
                  - time
                  type: object
                type: array
            required:
            - message
            - phase
            type: object
        required:
        - spec
        title: Incident
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: maintenancerequests.nvsentinel.dgxc.nvidia.com
spec:
  group: nvsentinel.dgxc.nvidia.com
  names:
    categories:
    - haulout
    kind: MaintenanceRequest
    plural: maintenancerequests
    singular: maintenancerequest
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.healthEvent.nodeName
      name: Node
      type: string
    - jsonPath: .spec.healthEvent.recommendedAction
      name: Action
      type: string
    - jsonPath: .status.conditions[?(@.type=='HealthEventEmitted')].status
      name: Emitted
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A fault that is open on one node for as long as this object exists
        properties:
          spec:
            properties:
              healthEvent:
                description: The event to publish.
                properties:
                  agent:
                    description: The monitor's name.
                    type: string
                  checkName:
                    description: The check that ran. It is also the type of the Node condition.
                    type: string
                  componentClass:
                    description: The kind of part, such as GPU or NIC.
                    type: string
                  customRecommendedAction:
                    description: Names the action when recommendedAction is CUSTOM.
                    type: string
                  drainOverrides:
                    description: Forces or skips the drain.
                    nullable: true
                    properties:
                      force:
                        type: boolean
                      skip:
                        type: boolean
                    type: object
                  entitiesImpacted:
                    description: The parts concerned.
                    items:
                      description: A part of a node, such as one GPU.
                      properties:
                        entityType:
                          description: How the part is named, such as PCI or GPU_UUID.
                          type: string
                        entityValue:
                          description: Its name.
                          type: string
                      type: object
                    type: array
                  errorCode:
                    description: The monitor's codes, such as an Xid number.
                    items:
                      type: string
                    type: array
                  generatedTimestamp:
                    description: When the monitor saw it, by the monitor's clock.
                    format: date-time
                    nullable: true
                    type: string
                  id:
                    description: "The sender's own id. It is not kept: the fault's id takes its place."
                    type: string
                  isFatal:
                    description: Whether the node is unfit for work.
                    type: boolean
                  isHealthy:
                    description: Whether this reports a recovery. It wins over isFatal.
                    type: boolean
                  message:
                    description: What happened, for people.
                    type: string
                  metadata:
                    additionalProperties:
                      type: string
                    description: Whatever else the monitor knows.
                    type: object
                  nodeName:
                    description: The node concerned.
                    type: string
                  processingStrategy:
                    description: Whether an event is to be acted on. UNSPECIFIED means EXECUTE_REMEDIATION.
                    enum:
                    - UNSPECIFIED
                    - EXECUTE_REMEDIATION
                    - STORE_ONLY
                    - STORE_AND_ANALYSE
                    type: string
                  quarantineOverrides:
                    description: Forces or skips the quarantine.
                    nullable: true
                    properties:
                      force:
                        type: boolean
                      skip:
                        type: boolean
                    type: object
                  recommendedAction:
                    description: The repair that a monitor recommends.
                    enum:
                    - NONE
                    - COMPONENT_RESET
                    - CONTACT_SUPPORT
                    - RUN_FIELDDIAG
                    - RESTART_VM
                    - RESTART_BM
                    - REPLACE_VM
                    - RUN_DCGMEUD
                    - CUSTOM
                    - UNKNOWN
                    type: string
                  version:
                    description: The monitor's event version, normally 1.
                    format: int64
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: healthEvent cannot change; create another MaintenanceRequest
                  rule: self == oldSelf
                - message: give a nodeName
                  rule: has(self.nodeName) && self.nodeName != ''
                - message: give a checkName
                  rule: has(self.checkName) && self.checkName != ''
                - message: give a version, normally 1
                  rule: has(self.version) && self.version > 0 && self.version <= 4294967295
                - message: isHealthy must be false; delete the request to end it
                  rule: "!has(self.isHealthy) || !self.isHealthy"
                - message: name the CUSTOM action in customRecommendedAction
                  rule: "!has(self.recommendedAction) || self.recommendedAction != 'CUSTOM' || has(self.customRecommendedAction) && self.customRecommendedAction != ''"
              startTime:
                description: |-
                  When the maintenance begins. It delays nothing: the event is published at once, so that the node is ready by
                  then. A request that is created after this time is not published.
                format: date-time
                nullable: true
                type: string
            required:
            - healthEvent
            type: object
          status:
            nullable: true
            properties:
              conditions:
                description: HealthEventEmitted.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              exported:
                description: Which sinks have taken which event, as SINK/opened or SINK/cleared.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: MaintenanceRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodehealths.haulout.dev
spec:
  group: haulout.dev
  names:
    categories:
    - haulout
    kind: NodeHealth
    plural: nodehealths
    singular: nodehealth
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - description: The check of the oldest fatal fault
      jsonPath: .spec.faults[?(@.event.isFatal==true)].event.checkName
      name: Fatal
      type: string
    - description: The first repair recommended for a fatal fault
      jsonPath: .spec.faults[?(@.event.isFatal==true)].event.recommendedAction
      name: Action
      type: string
    - jsonPath: .spec.faults[?(@.event.isFatal==true)].firstSeen
      name: Since
      type: date
    - jsonPath: .spec.faults[?(@.event.isFatal==true)].event.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .spec.bootID
      name: Boot
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The open faults of one node, as reported by its agent
        properties:
          spec:
            description: >-
              The open faults of the node with the same name. That node's agent writes it,
              and undoes anyone else's edits.
            properties:
              bootID:
                description: The boot that the agent last saw.
                type: string
              checks:
                default: []
                description: >-
                  The checks that have reported a fatal fault or a recovery. Each has a Node
                  condition.
                items:
                  type: string
                type: array
              faults:
                default: []
                description: The open faults, fatal or not, oldest first.
                items:
                  description: "One open occurrence of a fault. Only a healthy event clears it: neither silence nor a reboot does."
                  properties:
                    bootID:
                      description: The boot in which it occurred.
                      type: string
                    event:
                      description: The event that opened it.
                      properties:
                        agent:
                          description: The monitor's name.
                          type: string
                        checkName:
                          description: The check that ran. It is also the type of the Node condition.
                          type: string
                        componentClass:
                          description: The kind of part, such as GPU or NIC.
                          type: string
                        customRecommendedAction:
                          description: Names the action when recommendedAction is CUSTOM.
                          type: string
                        drainOverrides:
                          description: Forces or skips the drain.
                          nullable: true
                          properties:
                            force:
                              type: boolean
                            skip:
                              type: boolean
                          type: object
                        entitiesImpacted:
                          description: The parts concerned.
                          items:
                            description: A part of a node, such as one GPU.
                            properties:
                              entityType:
                                description: How the part is named, such as PCI or GPU_UUID.
                                type: string
                              entityValue:
                                description: Its name.
                                type: string
                            type: object
                          type: array
                        errorCode:
                          description: The monitor's codes, such as an Xid number.
                          items:
                            type: string
                          type: array
                        generatedTimestamp:
                          description: When the monitor saw it, by the monitor's clock.
                          format: date-time
                          nullable: true
                          type: string
                        id:
                          description: "The sender's own id. It is not kept: the fault's id takes its place."
                          type: string
                        isFatal:
                          description: Whether the node is unfit for work.
                          type: boolean
                        isHealthy:
                          description: Whether this reports a recovery. It wins over isFatal.
                          type: boolean
                        message:
                          description: What happened, for people.
                          type: string
                        metadata:
                          additionalProperties:
                            type: string
                          description: Whatever else the monitor knows.
                          type: object
                        nodeName:
                          description: The node concerned.
                          type: string
                        processingStrategy:
                          description: Whether an event is to be acted on. UNSPECIFIED means EXECUTE_REMEDIATION.
                          enum:
                          - UNSPECIFIED
                          - EXECUTE_REMEDIATION
                          - STORE_ONLY
                          - STORE_AND_ANALYSE
                          type: string
                        quarantineOverrides:
                          description: Forces or skips the quarantine.
                          nullable: true
                          properties:
                            force:
                              type: boolean
                            skip:
                              type: boolean
                          type: object
                        recommendedAction:
                          description: The repair that a monitor recommends.
                          enum:
                          - NONE
                          - COMPONENT_RESET
                          - CONTACT_SUPPORT
                          - RUN_FIELDDIAG
                          - RESTART_VM
                          - RESTART_BM
                          - REPLACE_VM
                          - RUN_DCGMEUD
                          - CUSTOM
                          - UNKNOWN
                          type: string
                        version:
                          description: The monitor's event version, normally 1.
                          format: int64
                          type: integer
                      type: object
                    firstSeen:
                      description: When the agent first heard of it, by the node's clock.
                      format: date-time
                      type: string
                    id:
                      description: Unique to this occurrence.
                      type: string
                  required:
                  - bootID
                  - event
                  - firstSeen
                  - id
                  type: object
                type: array
              inherited:
                description: |-
                  The digest of the quarantineHealthEvent annotation that NVSentinel left on the Node, once its faults have been
                  taken into this report. The operator adopts that quarantine only then.
                type: string
              inventory:
                description: The machine's parts and versions, as far as the agent can read them.
                nullable: true
                properties:
                  biosVersion:
                    description: The version of the machine's firmware.
                    type: string
                  boardSerial:
                    description: The main board's serial number.
                    type: string
                  chassisSerial:
                    description: The serial number of the chassis, from GPUs that know it.
                    type: string
                  driverVersion:
                    description: The version of the NVIDIA driver that last answered.
                    type: string
                  gpus:
                    description: >-
                      Those that have answered on this host. One that stops answering stays until it
                      is replaced or removed.
                    items:
                      properties:
                        model:
                          description: Its product name.
                          type: string
                        pciAddress:
                          description: Where it last answered.
                          type: string
                        serial:
                          description: The serial number on its board or module, if it has one.
                          type: string
                        uuid:
                          description: It follows the GPU to another machine.
                          type: string
                      type: object
                    type: array
                  product:
                    description: The machine's model, as its firmware gives it.
                    type: string
                  serial:
                    description: The machine's serial number, as its firmware gives it.
                    type: string
                  vendor:
                    description: The machine's maker, as its firmware gives it.
                    type: string
                type: object
              monitors:
                additionalProperties:
                  description: Whether a monitor can see.
                  properties:
                    checks:
                      description: >-
                        The checks that a blind monitor cannot answer for. Their Node conditions are
                        Unknown, unless a fault is open.
                      items:
                        type: string
                      type: array
                    paused:
                      description: >-
                        It could see until work began on the host, and is blind only because it waits
                        for that to end.
                      type: boolean
                    reason:
                      description: The cause, and the remedy.
                      type: string
                    state:
                      description: >-
                        Absent means that the node has nothing for it to watch. Blind means that it
                        has, and its health is unknown.
                      enum:
                      - Watching
                      - Blind
                      - Absent
                      - "Off"
                      type: string
                  required:
                  - state
                  type: object
                description: >-
                  Whether each of the agent's own monitors can see, by its name in a
                  FleetPolicy's monitors.
                type: object
              nodeUID:
                description: >-
                  The Node that this is about. It says nothing about a later Node of the same
                  name.
                type: string
            required:
            - bootID
            - nodeUID
            type: object
        required:
        - spec
        title: NodeHealth
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodehistories.haulout.dev
spec:
  group: haulout.dev
  names:
    kind: NodeHistory
    plural: nodehistories
    singular: nodehistory
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.entries[0].message
      name: First Entry
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          What happened to a node during one outage or fault. Entries are added, and
          never changed
        properties:
          spec:
            description: The Node that a history is about, as it was when the history began.
            properties:
              bootID:
                description: Its boot ID.
                type: string
              entries:
                description: In the order in which they were written.
                items:
                  properties:
                    by:
                      description: The user who did it, or else the field manager.
                      type: string
                    check:
                      description: The check that raised a fault.
                      type: string
                    claim:
                      description: The claim that it happened for, such as rollout/driver.
                      type: string
                    continued:
                      description: It repeats an entry of the node's previous NodeHistory, which was full.
                      type: boolean
                    controller:
                      description: That pod's controller, as Kind/name.
                      type: string
                    during:
                      description: >-
                        The ids of the faults, reboots and NotReady periods that the pod was on the
                        node for.
                      items:
                        type: string
                      type: array
                    id:
                      description: "What it is about: a fault's id, a pod's UID, a work pod's name, a repair's id or a boot ID."
                      type: string
                    job:
                      description: That pod's job, as namespace/name.
                      type: string
                    message:
                      description: The same in words.
                      type: string
                    pod:
                      description: A pod, as namespace/name.
                      type: string
                    since:
                      description: >-
                        When it began, if that was before `time`. For a fault, this is by the node's
                        clock.
                      format: date-time
                      nullable: true
                      type: string
                    time:
                      description: By the operator's clock.
                      format: date-time
                      type: string
                    type:
                      description: What happened, such as Cordoned, FaultOpened or PodEvicted.
                      type: string
                  required:
                  - time
                  - type
                  type: object
                type: array
              gpus:
                default: 0
                description: How many GPUs it had.
                format: uint32
                minimum: 0.0
                type: integer
              machine:
                description: Its provider ID, or else its system UUID.
                type: string
              nodeCreationTime:
                description: When that Node was created.
                format: date-time
                type: string
              nodeName:
                type: string
              nodeUID:
                description: Which Node of that name it was.
                type: string
              pool:
                description: The FleetPolicy that governed it.
                type: string
            required:
            - entries
            - nodeCreationTime
            - nodeName
            - nodeUID
            type: object
        required:
        - spec
        title: NodeHistory
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeholds.haulout.dev
spec:
  group: haulout.dev
  names:
    categories:
    - haulout
    kind: NodeHold
    plural: nodeholds
    singular: nodehold
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.until
      name: Until
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.reason
      name: Reason
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Keeps one node out of service until it is deleted or expires, or a person
          uncordons the node
        properties:
          spec:
            properties:
              allowWork:
                default: false
                description: Let rollouts and repairs work on the node meanwhile, which may reboot it.
                type: boolean
              drain:
                default: None
                description: >-
                  None leaves pods alone. Policy drains as the node's FleetPolicy does for a
                  fault. Evict does not wait for jobs.
                enum:
                - None
                - Policy
                - Evict
                type: string
              nodeName:
                description: The node to hold.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: nodeName cannot change; create another hold
                  rule: self == oldSelf
              reason:
                description: Why, for whoever finds the node cordoned.
                maxLength: 500
                minLength: 1
                type: string
              until:
                description: When it ends. It can be moved until then.
                format: date-time
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: use a year before 9999
                  rule: self < timestamp('9999-01-01T00:00:00Z')
            required:
            - nodeName
            - reason
            type: object
          status:
            nullable: true
            properties:
              completionTime:
                description: When it ended.
                format: date-time
                nullable: true
                type: string
              machine:
                description: |-
                  The provider ID and system UUID of the machine that it has held. It holds that machine again if its Node is
                  deleted and it registers anew.
                items:
                  type: string
                type: array
              message:
                description: What it waits for, and what a person can do.
                type: string
              phase:
                description: >-
                  Waiting, Draining or Held. Expired, Cancelled or NodeGone once it has ended,
                  which is for good.
                type: string
            required:
            - message
            - phase
            type: object
        required:
        - spec
        title: NodeHold
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodereports.haulout.dev
spec:
  group: haulout.dev
  names:
    categories:
    - haulout
    kind: NodeReport
    plural: nodereports
    singular: nodereport
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - description: The check of the oldest fault
      jsonPath: .spec.faults[0].event.checkName
      name: Check
      type: string
    - jsonPath: .spec.faults[0].event.recommendedAction
      name: Action
      type: string
    - jsonPath: .spec.faults[0].firstSeen
      name: Since
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The open faults of one node, as reported from elsewhere
        properties:
          spec:
            description: >-
              The open faults that were reported from elsewhere about the node with the same
              name. Only the operator adds any.
            properties:
              checks:
                default: []
                description: >-
                  The checks that have reported a fatal fault or a recovery. Each has a Node
                  condition.
                items:
                  type: string
                type: array
              clearance:
                description: >-
                  The last time that a person cleared faults. It only tells the node's history
                  who that was.
                nullable: true
                properties:
                  faults:
                    default: []
                    description: The faults' ids.
                    items:
                      type: string
                    type: array
                  incident:
                    default: ""
                    description: The incident that it left with no fault, if any.
                    type: string
                  user:
                    default: ""
                    description: Who gave it.
                    type: string
                type: object
              cleared:
                description: |-
                  The ids of faults in the node's NodeHealth that a person, or a healthy event from elsewhere, has cleared. Each is
                  removed once its fault has left the NodeHealth.
                items:
                  type: string
                type: array
              faults:
                default: []
                description: The open faults, fatal or not, oldest first.
                items:
                  description: "One open occurrence of a fault. Only a healthy event clears it: neither silence nor a reboot does."
                  properties:
                    bootID:
                      description: The boot in which it occurred.
                      type: string
                    event:
                      description: The event that opened it.
                      properties:
                        agent:
                          description: The monitor's name.
                          type: string
                        checkName:
                          description: The check that ran. It is also the type of the Node condition.
                          type: string
                        componentClass:
                          description: The kind of part, such as GPU or NIC.
                          type: string
                        customRecommendedAction:
                          description: Names the action when recommendedAction is CUSTOM.
                          type: string
                        drainOverrides:
                          description: Forces or skips the drain.
                          nullable: true
                          properties:
                            force:
                              type: boolean
                            skip:
                              type: boolean
                          type: object
                        entitiesImpacted:
                          description: The parts concerned.
                          items:
                            description: A part of a node, such as one GPU.
                            properties:
                              entityType:
                                description: How the part is named, such as PCI or GPU_UUID.
                                type: string
                              entityValue:
                                description: Its name.
                                type: string
                            type: object
                          type: array
                        errorCode:
                          description: The monitor's codes, such as an Xid number.
                          items:
                            type: string
                          type: array
                        generatedTimestamp:
                          description: When the monitor saw it, by the monitor's clock.
                          format: date-time
                          nullable: true
                          type: string
                        id:
                          description: "The sender's own id. It is not kept: the fault's id takes its place."
                          type: string
                        isFatal:
                          description: Whether the node is unfit for work.
                          type: boolean
                        isHealthy:
                          description: Whether this reports a recovery. It wins over isFatal.
                          type: boolean
                        message:
                          description: What happened, for people.
                          type: string
                        metadata:
                          additionalProperties:
                            type: string
                          description: Whatever else the monitor knows.
                          type: object
                        nodeName:
                          description: The node concerned.
                          type: string
                        processingStrategy:
                          description: Whether an event is to be acted on. UNSPECIFIED means EXECUTE_REMEDIATION.
                          enum:
                          - UNSPECIFIED
                          - EXECUTE_REMEDIATION
                          - STORE_ONLY
                          - STORE_AND_ANALYSE
                          type: string
                        quarantineOverrides:
                          description: Forces or skips the quarantine.
                          nullable: true
                          properties:
                            force:
                              type: boolean
                            skip:
                              type: boolean
                          type: object
                        recommendedAction:
                          description: The repair that a monitor recommends.
                          enum:
                          - NONE
                          - COMPONENT_RESET
                          - CONTACT_SUPPORT
                          - RUN_FIELDDIAG
                          - RESTART_VM
                          - RESTART_BM
                          - REPLACE_VM
                          - RUN_DCGMEUD
                          - CUSTOM
                          - UNKNOWN
                          type: string
                        version:
                          description: The monitor's event version, normally 1.
                          format: int64
                          type: integer
                      type: object
                    firstSeen:
                      description: When the agent first heard of it, by the node's clock.
                      format: date-time
                      type: string
                    id:
                      description: Unique to this occurrence.
                      type: string
                  required:
                  - bootID
                  - event
                  - firstSeen
                  - id
                  type: object
                type: array
              nodeUID:
                description: >-
                  The Node that this is about. It says nothing about a later Node of the same
                  name.
                type: string
            required:
            - nodeUID
            type: object
        required:
        - spec
        title: NodeReport
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodewrights.nodewright.nvidia.com
spec:
  group: nodewright.nvidia.com
  names:
    categories:
    - haulout
    kind: NodeWright
    plural: nodewrights
    singular: nodewright
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodesInProgress
      name: Nodes In-Progress
      type: integer
    - jsonPath: .status.completeNodes
      name: Complete Nodes
      type: string
    - jsonPath: .status.packageList
      name: Packages
      type: string
    - jsonPath: .spec.deploymentPolicy
      name: Policy
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Packages to roll out to the hosts of the selected nodes
        properties:
          spec:
            properties:
              additionalTolerations:
                description: Taints that do not keep this rollout off a node.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                type: array
              autoTaintNewNodes:
                default: false
                description: With runtimeRequired, put that taint on new nodes.
                type: boolean
              deploymentPolicy:
                description: >-
                  The name of a DeploymentPolicy that sets the pace, in place of
                  interruptionBudget.
                maxLength: 253
                nullable: true
                type: string
              deploymentPolicyOptions:
                description: This rollout's overrides of its DeploymentPolicy.
                nullable: true
                properties:
                  resetBatchStateOnCompletion:
                    default: true
                    description: Start again from the first batch after completion or a change of version.
                    type: boolean
                type: object
              drainConfig:
                description: How nodes are drained before an interrupt.
                nullable: true
                properties:
                  deleteEmptyDirData:
                    description: If false, a pod with an emptyDir blocks the drain. The default is true.
                    nullable: true
                    type: boolean
                  disableEviction:
                    description: >-
                      Delete pods instead of evicting them, which bypasses PodDisruptionBudgets. The
                      default is false.
                    nullable: true
                    type: boolean
                  force:
                    description: If false, a pod with no controller blocks the drain. The default is true.
                    nullable: true
                    type: boolean
                  gracePeriod:
                    description: The grace period of drained pods. Unset means each pod's own.
                    maxLength: 64
                    nullable: true
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  ignoreDaemonSets:
                    description: Leave DaemonSet pods alone. The default is true.
                    nullable: true
                    type: boolean
                  timeout:
                    description: >-
                      After this long, evictions stop and the node turns erroring. Unset or 0 means
                      no limit.
                    maxLength: 64
                    nullable: true
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              interruptionBudget:
                description: |-
                  How many nodes are worked on at once. Give count or percent. With neither, the FleetPolicy sets the pace.
                  With no FleetPolicy either, a rollout that interrupts takes 10% of its nodes at a time.
                nullable: true
                properties:
                  count:
                    description: A number of nodes. 0 stops the rollout.
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  percent:
                    description: >-
                      A share of the selected nodes, rounded down. 0 stops the rollout, and any other
                      share is at least one node.
                    format: int64
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: it has both count and percent; remove one
                  rule: "!has(self.count) || !has(self.percent)"
              nodeSelectors:
                description: The nodes to work on. Empty selects every node.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: give values with In and NotIn, and none with Exists and DoesNotExist
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              packages:
                additionalProperties:
                  properties:
                    agentImageOverride:
                      description: >-
                        A NodeWright agent image that runs this package's steps in place of Haulout's
                        own runner.
                      nullable: true
                      type: string
                    configInterrupts:
                      additionalProperties:
                        properties:
                          services:
                            description: The systemd units that `service` restarts.
                            items:
                              type: string
                            type: array
                          type:
                            description: >-
                              reboot, service, restartAllServices (which reloads sysctls) or noop (which only
                              drains).
                            enum:
                            - reboot
                            - service
                            - restartAllServices
                            - noop
                            type: string
                        required:
                        - type
                        type: object
                      description: >-
                        The interrupt that an edit of a configMap key calls for. `*` in a key matches
                        any run of characters.
                      maxProperties: 256
                      type: object
                    configMap:
                      additionalProperties:
                        type: string
                      description: Files for the package's `configmaps` folder.
                      maxProperties: 256
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          <name> is not a file name; use at most 253 letters, digits, dashes, underscores
                          and dots
                        messageExpression: "'%s is not a file name; use at most 253 letters, digits, dashes, underscores and dots'.format([self.filter(key, !(size(key) <= 253 && key.matches('^[-._a-zA-Z0-9]+$') && key != '.' && !key.startsWith('..')))[0]])"
                        rule: >-
                          self.all(key, size(key) <= 253 && key.matches('^[-._a-zA-Z0-9]+$') && key !=
                          '.' && !key.startsWith('..'))
                    containerSHA:
                      description: Pull the image by this digest instead of by its tag.
                      maxLength: 71
                      nullable: true
                      pattern: ^(sha256:[0-9a-f]{64})?$
                      type: string
                    dependsOn:
                      additionalProperties:
                        type: string
                      description: Packages of this rollout that must be done first, each with its version.
                      maxProperties: 64
                      type: object
                    env:
                      description: >-
                        The environment of the package's steps. `valueFrom` resolves in the operator's
                        namespace.
                      items:
                        description: EnvVar represents an environment variable present in a Container.
                        properties:
                          name:
                            description: Name of the environment variable. Must be a C_IDENTIFIER.
                            type: string
                          value:
                            description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                            type: string
                          valueFrom:
                            description: >-
                              Source for the environment variable's value. Cannot be used if value is not
                              empty.
                            properties:
                              configMapKeyRef:
                                description: Selects a key of a ConfigMap.
                                properties:
                                  key:
                                    description: The key to select.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the ConfigMap or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                                properties:
                                  apiVersion:
                                    description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                    type: string
                                  fieldPath:
                                    description: Path of the field to select in the specified API version.
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              resourceFieldRef:
                                description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                                properties:
                                  containerName:
                                    description: "Container name: required for volumes, optional for env vars"
                                    type: string
                                  divisor:
                                    description: Specifies the output format of the exposed resources, defaults to "1"
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    description: "Required: resource to select"
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                description: Selects a key of a secret in the pod's namespace
                                properties:
                                  key:
                                    description: The key of the secret to select from.  Must be a valid secret key.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the Secret or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    gracefulShutdown:
                      description: >-
                        How long a running step may take to finish once its pod is stopped. The default
                        is 30s.
                      maxLength: 64
                      nullable: true
                      pattern: >-
                        ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    image:
                      description: >-
                        The image's repository. A tag or digest in it is refused on a NodeWright, and
                        ignored on a Skyhook.
                      maxLength: 512
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: the image has whitespace; remove it
                        rule: "!self.matches(r'\\s')"
                      - message: the image has a tag or digest; use version or containerSHA instead
                        rule: "!self.matches('@|:[^/]*$')"
                    interrupt:
                      description: >-
                        What the host needs after the package is configured. The node is drained before
                        the package's first step.
                      nullable: true
                      properties:
                        services:
                          description: The systemd units that `service` restarts.
                          items:
                            type: string
                          type: array
                        type:
                          description: >-
                            reboot, service, restartAllServices (which reloads sysctls) or noop (which only
                            drains).
                          enum:
                          - reboot
                          - service
                          - restartAllServices
                          - noop
                          type: string
                      required:
                      - type
                      type: object
                    name:
                      description: If set, it equals the package's key.
                      maxLength: 43
                      nullable: true
                      type: string
                    resources:
                      description: "The requests and limits of the package's containers: all four or none. Unset means the namespace's LimitRange."
                      nullable: true
                      properties:
                        cpuLimit:
                          description: The most CPU to use. At least cpuRequest.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          description: The CPU to reserve, such as `500m`.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          description: The most memory to use. At least memoryRequest.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          description: The memory to reserve, such as `256Mi`.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit above zero, or
                          none
                        rule: >-
                          size([has(self.cpuRequest) && self.cpuRequest != 0 && self.cpuRequest != '0',
                          has(self.cpuLimit) && self.cpuLimit != 0 && self.cpuLimit != '0',
                          has(self.memoryRequest) && self.memoryRequest != 0 && self.memoryRequest != '0',
                          has(self.memoryLimit) && self.memoryLimit != 0 && self.memoryLimit != '0'].filter(given, given))
                          in [0, 4]
                    stageTimeout:
                      description: >-
                        The time limit of one attempt at a stage. Unset means the operator's default,
                        and 0 means none.
                      maxLength: 64
                      nullable: true
                      pattern: >-
                        ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    uninstall:
                      description: Whether the package can be uninstalled, and whether it is to be.
                      nullable: true
                      properties:
                        apply:
                          default: false
                          description: Uninstall the package now.
                          type: boolean
                        enabled:
                          default: false
                          description: >-
                            The package has uninstall steps. They run when the rollout is deleted, or when
                            `apply` is set.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - message: uninstall.apply needs uninstall.enabled; set both
                        rule: self.enabled || !self.apply
                    version:
                      description: >-
                        A semantic version, with or without `v`. It is the image's tag, and it tells an
                        upgrade from a downgrade.
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: it is not a semantic version; write it like 1.2.3
                        rule: >-
                          self.matches('^v?[0-9]+([.][0-9]+([.][0-9]+(-[-0-9A-Za-z]+([.][-0-9A-Za-z]+)*)?([+][-0-9A-Za-z]+([.][-0-9A-Za-z]+)*)?)?)?$')
                  required:
                  - image
                  - version
                  type: object
                  x-kubernetes-validations:
                  - message: configInterrupts has <name>, which matches no configMap key; fix or remove it
                    messageExpression: "'configInterrupts has %s, which matches no configMap key; fix or remove it'.format([self.configInterrupts.filter(key, !(key.contains('*') || has(self.configMap) && key in self.configMap))[0]])"
                    rule: "!has(self.configInterrupts) || self.configInterrupts.all(key, key.contains('*') || has(self.configMap) && key in self.configMap)"
                description: >-
                  The packages, by name. A name has 2 to 43 lower-case letters, digits and
                  dashes, with a letter at each end.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: "package <name>: name it with 2 to 43 lower-case letters, digits and dashes, starting and ending with a letter"
                  messageExpression: "'package %s: name it with 2 to 43 lower-case letters, digits and dashes, starting and ending with a letter'.format([self.filter(key, !(key.matches('^[a-z][-a-z0-9]{0,41}[a-z]$')))[0]])"
                  rule: self.all(key, key.matches('^[a-z][-a-z0-9]{0,41}[a-z]$'))
                - message: "package <name>: its name differs from its key; remove the name"
                  messageExpression: "'package %s: its name differs from its key; remove the name'.format([self.filter(key, !(!has(self[key].name) || self[key].name == '' || self[key].name == key))[0]])"
                  rule: >-
                    self.all(key, !has(self[key].name) || self[key].name == '' || self[key].name ==
                    key)
                - message: "package <name>: dependsOn must name other packages of this rollout, at their versions; fix it, or add them"
                  messageExpression: "'package %s: dependsOn must name other packages of this rollout, at their versions; fix it, or add them'.format([self.filter(key, !(!has(self[key].dependsOn) || self[key].dependsOn.all(d, d != key && d in self && self[d].version == self[key].dependsOn[d])))[0]])"
                  rule: >-
                    self.all(key, !has(self[key].dependsOn) || self[key].dependsOn.all(d, d != key
                    && d in self && self[d].version == self[key].dependsOn[d]))
              podNonInterruptLabels:
                description: A node is not drained while it runs a pod that matches. Empty protects no pod.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: give values with In and NotIn, and none with Exists and DoesNotExist
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              priority:
                default: 200
                description: Lower goes first. Equal priorities go in name order.
                format: int64
                minimum: 1.0
                type: integer
              runtimeRequired:
                default: false
                description: Nodes keep the runtime-required taint until this rollout is complete on them.
                type: boolean
              runtimeRequiredCordonAfter:
                default: false
                description: >-
                  With runtimeRequired, cordon a node as that taint is removed, for somebody else
                  to uncordon.
                type: boolean
              sequencing:
                default: node
                description: |-
                  With `node`, a later rollout starts on a node once this one is complete there. With `all`, it waits until this
                  one is complete everywhere.
                enum:
                - node
                - all
                type: string
              serial:
                default: false
                description: Run one package at a time on each node.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: it has both deploymentPolicy and interruptionBudget; remove one
              rule: "!has(self.deploymentPolicy) || self.deploymentPolicy == '' || !has(self.interruptionBudget) || !(has(self.interruptionBudget.count) || has(self.interruptionBudget.percent))"
          status:
            nullable: true
            properties:
              compartmentStatuses:
                additionalProperties:
                  properties:
                    batchState:
                      default:
                        currentBatch: 0
                      properties:
                        completedNodes:
                          format: int64
                          type: integer
                        consecutiveFailures:
                          format: int64
                          type: integer
                        currentBatch:
                          default: 0
                          description: Counted from 1.
                          format: int64
                          type: integer
                        failedNodes:
                          format: int64
                          type: integer
                        lastBatchFailed:
                          type: boolean
                        lastBatchSize:
                          format: int64
                          type: integer
                        shouldStop:
                          description: Too many batches failed. The compartment admits no node until it is reset.
                          type: boolean
                        unhealthyNodes:
                          description: >-
                            The nodes that the rollout has left unhealthy. One whose Node is deleted still
                            counts.
                          format: int64
                          type: integer
                      type: object
                    ceiling:
                      default: 0
                      description: How many of them its budget allows at once.
                      format: int64
                      type: integer
                    completed:
                      default: 0
                      format: int64
                      type: integer
                    inProgress:
                      default: 0
                      format: int64
                      type: integer
                    matched:
                      default: 0
                      description: The nodes in the compartment.
                      format: int64
                      type: integer
                    progressPercent:
                      default: 0
                      format: int64
                      type: integer
                  type: object
                description: >-
                  How each compartment stands. Remove this field to start again from the first
                  batch.
                type: object
              completeNodes:
                default: 0/0
                description: Complete nodes out of selected nodes, such as `3/5`.
                type: string
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              configUpdates:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: The keys that the latest edit of each package's configMap changed.
                type: object
              nodeBootIds:
                additionalProperties:
                  type: string
                description: Each node's latest boot ID.
                type: object
              nodeOrderOffset:
                default: 0
                description: How many nodes have left nodePriority.
                format: int64
                type: integer
              nodePriority:
                additionalProperties:
                  description: >-
                    Time is a wrapper around time.Time which supports correct marshaling to YAML
                    and JSON.  Wrappers are provided for many of the factory methods that the time
                    package offers.
                  format: date-time
                  type: string
                description: When each node of the current batch was admitted.
                type: object
              nodeReasons:
                additionalProperties:
                  type: string
                description: >-
                  What the unfinished nodes wait for, and what a person can do. It lists the
                  twenty worst.
                type: object
              nodeState:
                additionalProperties:
                  additionalProperties:
                    description: How far one package has come on one node.
                    properties:
                      containerSHA:
                        nullable: true
                        type: string
                      image:
                        default: ""
                        type: string
                      interruptPending:
                        type: boolean
                      name:
                        default: ""
                        type: string
                      restarts:
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 0.0
                        type: integer
                      stage:
                        enum:
                        - apply
                        - upgrade
                        - config
                        - interrupt
                        - post-interrupt
                        - uninstall
                        - uninstall-interrupt
                        type: string
                      state:
                        enum:
                        - in_progress
                        - complete
                        - erroring
                        - skipped
                        - unknown
                        type: string
                      version:
                        default: ""
                        type: string
                    required:
                    - stage
                    - state
                    type: object
                  type: object
                description: A copy of each node's nodeState annotation.
                type: object
              nodeStatus:
                additionalProperties:
                  type: string
                description: Each node's status.
                type: object
              nodesInProgress:
                default: 0
                description: The nodes that are in progress or erroring.
                format: int64
                type: integer
              observedGeneration:
                description: The latest generation that reached `complete`.
                format: int64
                nullable: true
                type: integer
              operator:
                description: "`haulout`, once Haulout has written this status."
                type: string
              packageList:
                description: Each package as `name:version`.
                type: string
              parkedNodes:
                description: >-
                  Nodes that are parked for hardware repair, and get the packages when they
                  return. No other field counts them.
                format: int64
                nullable: true
                type: integer
              status:
                description: complete, in_progress, erroring, blocked, waiting, paused or disabled.
                type: string
            type: object
        required:
        - spec
        title: NodeWright
        type: object
        x-kubernetes-validations:
        - message: the name does not fit in node keys; use at most 53 characters
          optionalOldSelf: true
          rule: oldSelf.hasValue() || size(self.metadata.name) <= 53
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deploymentpolicies.nodewright.nvidia.com
spec:
  group: nodewright.nvidia.com
  names:
    categories:
    - haulout
    kind: DeploymentPolicy
    plural: deploymentpolicies
    singular: deploymentpolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The batches in which a rollout advances over its nodes
        properties:
          spec:
            properties:
              compartments:
                description: |-
                  Groups of nodes that advance independently. A node that several select goes to the one with the safest strategy
                  (fixed, linear, exponential, none), then the smaller budget, then the first name.
                items:
                  properties:
                    budget:
                      description: The most nodes that are worked on at once. It caps every batch.
                      properties:
                        count:
                          description: A number of nodes.
                          format: int64
                          minimum: 1.0
                          nullable: true
                          type: integer
                        percent:
                          description: A share of the compartment's nodes, rounded down, and at least one node.
                          format: int64
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: give the budget exactly one of percent and count
                        rule: has(self.percent) != has(self.count)
                    name:
                      description: Its name in status and metrics.
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: the name __default__ is reserved; rename the compartment, or use spec.default
                        rule: self != '__default__'
                    selector:
                      description: Its nodes, among those that the rollout selects.
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  maxLength: 63
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: give values with In and NotIn, and none with Exists and DoesNotExist
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            type: string
                          maxProperties: 64
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    strategy:
                      description: |-
                        How batches grow. It is not inherited from the default: without one, every batch is as large as the budget, and
                        three failed batches in a row stop them.
                      nullable: true
                      properties:
                        exponential:
                          description: >-
                            Each batch has `growthFactor` times the nodes of the last, or that fraction
                            after a failed one.
                          nullable: true
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch's nodes that must succeed for the batch to pass.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            failureThreshold:
                              description: >-
                                How many failed batches in a row stop the compartment. Unset means 3, whatever
                                safetyLimit says.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            growthFactor:
                              default: 2
                              description: The ratio between batch sizes.
                              format: int64
                              minimum: 2.0
                              nullable: true
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            safetyLimit:
                              default: 50
                              description: |-
                                The percentage of progress from which failures neither slow the compartment nor count towards a
                                failureThreshold that is set.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          type: object
                        fixed:
                          description: Every batch has `initialBatch` nodes.
                          nullable: true
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch's nodes that must succeed for the batch to pass.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            failureThreshold:
                              description: >-
                                How many failed batches in a row stop the compartment. Unset means 3, whatever
                                safetyLimit says.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            safetyLimit:
                              default: 50
                              description: |-
                                The percentage of progress from which failures neither slow the compartment nor count towards a
                                failureThreshold that is set.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          type: object
                        linear:
                          description: >-
                            Each batch has `delta` more nodes than the last, or that many fewer after a
                            failed one.
                          nullable: true
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch's nodes that must succeed for the batch to pass.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            delta:
                              default: 1
                              description: The step between batch sizes.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            failureThreshold:
                              description: >-
                                How many failed batches in a row stop the compartment. Unset means 3, whatever
                                safetyLimit says.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            safetyLimit:
                              default: 50
                              description: |-
                                The percentage of progress from which failures neither slow the compartment nor count towards a
                                failureThreshold that is set.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: give the strategy exactly one of fixed, linear and exponential
                        rule: "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)"
                  required:
                  - budget
                  - name
                  - selector
                  type: object
                maxItems: 128
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: two compartments share a name; rename one
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
                - message: two compartments have the same selector; merge them, or narrow one
                  rule: self.all(a, self.exists_one(b, a.selector == b.selector))
              default:
                description: The pace of the nodes that no compartment selects. Required.
                nullable: true
                properties:
                  budget:
                    description: The most nodes that are worked on at once. It caps every batch.
                    properties:
                      count:
                        description: A number of nodes.
                        format: int64
                        minimum: 1.0
                        nullable: true
                        type: integer
                      percent:
                        description: A share of the compartment's nodes, rounded down, and at least one node.
                        format: int64
                        maximum: 100.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: give the budget exactly one of percent and count
                      rule: has(self.percent) != has(self.count)
                  strategy:
                    description: How batches grow. Required.
                    nullable: true
                    properties:
                      exponential:
                        description: >-
                          Each batch has `growthFactor` times the nodes of the last, or that fraction
                          after a failed one.
                        nullable: true
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch's nodes that must succeed for the batch to pass.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          failureThreshold:
                            description: >-
                              How many failed batches in a row stop the compartment. Unset means 3, whatever
                              safetyLimit says.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          growthFactor:
                            default: 2
                            description: The ratio between batch sizes.
                            format: int64
                            minimum: 2.0
                            nullable: true
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          safetyLimit:
                            default: 50
                            description: |-
                              The percentage of progress from which failures neither slow the compartment nor count towards a
                              failureThreshold that is set.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                      fixed:
                        description: Every batch has `initialBatch` nodes.
                        nullable: true
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch's nodes that must succeed for the batch to pass.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          failureThreshold:
                            description: >-
                              How many failed batches in a row stop the compartment. Unset means 3, whatever
                              safetyLimit says.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          safetyLimit:
                            default: 50
                            description: |-
                              The percentage of progress from which failures neither slow the compartment nor count towards a
                              failureThreshold that is set.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                      linear:
                        description: >-
                          Each batch has `delta` more nodes than the last, or that many fewer after a
                          failed one.
                        nullable: true
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch's nodes that must succeed for the batch to pass.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          delta:
                            default: 1
                            description: The step between batch sizes.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          failureThreshold:
                            description: >-
                              How many failed batches in a row stop the compartment. Unset means 3, whatever
                              safetyLimit says.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          safetyLimit:
                            default: 50
                            description: |-
                              The percentage of progress from which failures neither slow the compartment nor count towards a
                              failureThreshold that is set.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: give the strategy exactly one of fixed, linear and exponential
                      rule: "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)"
                required:
                - budget
                type: object
                x-kubernetes-validations:
                - message: "the default needs a strategy; add one, such as `strategy: {fixed: {initialBatch: 1}}`"
                  rule: has(self.strategy)
              resetBatchStateOnCompletion:
                default: true
                description: >-
                  Start again from the first batch after a rollout completes, and after a change
                  of version.
                nullable: true
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: spec.default is missing; add it, with a budget and a strategy
              rule: has(self.default)
        required:
        - spec
        title: NodeWrightPolicy
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: skyhooks.skyhook.nvidia.com
spec:
  group: skyhook.nvidia.com
  names:
    categories:
    - haulout
    kind: Skyhook
    plural: skyhooks
    singular: skyhook
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.status
      name: Status
      type: string
    - jsonPath: .spec.priority
      name: Priority
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.nodesInProgress
      name: Nodes In-Progress
      type: integer
    - jsonPath: .status.completeNodes
      name: Complete Nodes
      type: string
    - jsonPath: .status.packageList
      name: Packages
      type: string
    - jsonPath: .spec.deploymentPolicy
      name: Policy
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Packages to roll out to the hosts of the selected nodes
        properties:
          spec:
            properties:
              additionalTolerations:
                description: Taints that do not keep this rollout off a node.
                items:
                  description: >-
                    The pod this Toleration is attached to tolerates any taint that matches the
                    triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: >-
                        Effect indicates the taint effect to match. Empty means match all taint
                        effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: >-
                        Key is the taint key that the toleration applies to. Empty means match all
                        taint keys. If the key is empty, operator must be Exists; this combination means to
                        match all values and all keys.
                      type: string
                    operator:
                      description: >-
                        Operator represents a key's relationship to the value. Valid operators are
                        Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so
                        that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: >-
                        TolerationSeconds represents the period of time the toleration (which must be
                        of effect NoExecute, otherwise this field is ignored) tolerates the taint. By
                        default, it is not set, which means tolerate the taint forever (do not evict). Zero
                        and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: >-
                        Value is the taint value the toleration matches to. If the operator is Exists,
                        the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                type: array
              autoTaintNewNodes:
                default: false
                description: With runtimeRequired, put that taint on new nodes.
                type: boolean
              deploymentPolicy:
                description: >-
                  The name of a DeploymentPolicy that sets the pace, in place of
                  interruptionBudget.
                maxLength: 253
                nullable: true
                type: string
              deploymentPolicyOptions:
                description: This rollout's overrides of its DeploymentPolicy.
                nullable: true
                properties:
                  resetBatchStateOnCompletion:
                    default: true
                    description: Start again from the first batch after completion or a change of version.
                    type: boolean
                type: object
              drainConfig:
                description: How nodes are drained before an interrupt.
                nullable: true
                properties:
                  deleteEmptyDirData:
                    description: If false, a pod with an emptyDir blocks the drain. The default is true.
                    nullable: true
                    type: boolean
                  disableEviction:
                    description: >-
                      Delete pods instead of evicting them, which bypasses PodDisruptionBudgets. The
                      default is false.
                    nullable: true
                    type: boolean
                  force:
                    description: If false, a pod with no controller blocks the drain. The default is true.
                    nullable: true
                    type: boolean
                  gracePeriod:
                    description: The grace period of drained pods. Unset means each pod's own.
                    maxLength: 64
                    nullable: true
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  ignoreDaemonSets:
                    description: Leave DaemonSet pods alone. The default is true.
                    nullable: true
                    type: boolean
                  timeout:
                    description: >-
                      After this long, evictions stop and the node turns erroring. Unset or 0 means
                      no limit.
                    maxLength: 64
                    nullable: true
                    pattern: >-
                      ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              interruptionBudget:
                description: |-
                  How many nodes are worked on at once. Give count or percent. With neither, the FleetPolicy sets the pace.
                  With no FleetPolicy either, a rollout that interrupts takes 10% of its nodes at a time.
                nullable: true
                properties:
                  count:
                    description: A number of nodes. 0 stops the rollout.
                    format: int64
                    minimum: 0.0
                    nullable: true
                    type: integer
                  percent:
                    description: >-
                      A share of the selected nodes, rounded down. 0 stops the rollout, and any other
                      share is at least one node.
                    format: int64
                    maximum: 100.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: it has both count and percent; remove one
                  rule: "!has(self.count) || !has(self.percent)"
              nodeSelectors:
                description: The nodes to work on. Empty selects every node.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: give values with In and NotIn, and none with Exists and DoesNotExist
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              packages:
                additionalProperties:
                  properties:
                    agentImageOverride:
                      description: >-
                        A NodeWright agent image that runs this package's steps in place of Haulout's
                        own runner.
                      nullable: true
                      type: string
                    configInterrupts:
                      additionalProperties:
                        properties:
                          services:
                            description: The systemd units that `service` restarts.
                            items:
                              type: string
                            type: array
                          type:
                            description: >-
                              reboot, service, restartAllServices (which reloads sysctls) or noop (which only
                              drains).
                            enum:
                            - reboot
                            - service
                            - restartAllServices
                            - noop
                            type: string
                        required:
                        - type
                        type: object
                      description: >-
                        The interrupt that an edit of a configMap key calls for. `*` in a key matches
                        any run of characters.
                      maxProperties: 256
                      type: object
                    configMap:
                      additionalProperties:
                        type: string
                      description: Files for the package's `configmaps` folder.
                      maxProperties: 256
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          <name> is not a file name; use at most 253 letters, digits, dashes, underscores
                          and dots
                        messageExpression: "'%s is not a file name; use at most 253 letters, digits, dashes, underscores and dots'.format([self.filter(key, !(size(key) <= 253 && key.matches('^[-._a-zA-Z0-9]+$') && key != '.' && !key.startsWith('..')))[0]])"
                        rule: >-
                          self.all(key, size(key) <= 253 && key.matches('^[-._a-zA-Z0-9]+$') && key !=
                          '.' && !key.startsWith('..'))
                    containerSHA:
                      description: Pull the image by this digest instead of by its tag.
                      maxLength: 71
                      nullable: true
                      pattern: ^(sha256:[0-9a-f]{64})?$
                      type: string
                    dependsOn:
                      additionalProperties:
                        type: string
                      description: Packages of this rollout that must be done first, each with its version.
                      maxProperties: 64
                      type: object
                    env:
                      description: >-
                        The environment of the package's steps. `valueFrom` resolves in the operator's
                        namespace.
                      items:
                        description: EnvVar represents an environment variable present in a Container.
                        properties:
                          name:
                            description: Name of the environment variable. Must be a C_IDENTIFIER.
                            type: string
                          value:
                            description: "Variable references $(VAR_NAME) are expanded using the previously defined environment variables in the container and any service environment variables. If a variable cannot be resolved, the reference in the input string will be unchanged. Double $$ are reduced to a single $, which allows for escaping the $(VAR_NAME) syntax: i.e. \"$$(VAR_NAME)\" will produce the string literal \"$(VAR_NAME)\". Escaped references will never be expanded, regardless of whether the variable exists or not. Defaults to \"\"."
                            type: string
                          valueFrom:
                            description: >-
                              Source for the environment variable's value. Cannot be used if value is not
                              empty.
                            properties:
                              configMapKeyRef:
                                description: Selects a key of a ConfigMap.
                                properties:
                                  key:
                                    description: The key to select.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the ConfigMap or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                              fieldRef:
                                description: "Selects a field of the pod: supports metadata.name, metadata.namespace, `metadata.labels['<KEY>']`, `metadata.annotations['<KEY>']`, spec.nodeName, spec.serviceAccountName, status.hostIP, status.podIP, status.podIPs."
                                properties:
                                  apiVersion:
                                    description: Version of the schema the FieldPath is written in terms of, defaults to "v1".
                                    type: string
                                  fieldPath:
                                    description: Path of the field to select in the specified API version.
                                    type: string
                                required:
                                - fieldPath
                                type: object
                              resourceFieldRef:
                                description: "Selects a resource of the container: only resources limits and requests (limits.cpu, limits.memory, limits.ephemeral-storage, requests.cpu, requests.memory and requests.ephemeral-storage) are currently supported."
                                properties:
                                  containerName:
                                    description: "Container name: required for volumes, optional for env vars"
                                    type: string
                                  divisor:
                                    description: Specifies the output format of the exposed resources, defaults to "1"
                                    nullable: true
                                    x-kubernetes-int-or-string: true
                                  resource:
                                    description: "Required: resource to select"
                                    type: string
                                required:
                                - resource
                                type: object
                              secretKeyRef:
                                description: Selects a key of a secret in the pod's namespace
                                properties:
                                  key:
                                    description: The key of the secret to select from.  Must be a valid secret key.
                                    type: string
                                  name:
                                    description: "Name of the referent. This field is effectively required, but due to backwards compatibility is allowed to be empty. Instances of this type with an empty value here are almost certainly wrong. More info: https://kubernetes.io/docs/concepts/overview/working-with-objects/names/#names"
                                    type: string
                                  optional:
                                    description: Specify whether the Secret or its key must be defined
                                    type: boolean
                                required:
                                - key
                                - name
                                type: object
                            type: object
                        required:
                        - name
                        type: object
                      type: array
                    gracefulShutdown:
                      description: >-
                        How long a running step may take to finish once its pod is stopped. The default
                        is 30s.
                      maxLength: 64
                      nullable: true
                      pattern: >-
                        ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    image:
                      description: >-
                        The image's repository. A tag or digest in it is refused on a NodeWright, and
                        ignored on a Skyhook.
                      maxLength: 512
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: the image has whitespace; remove it
                        rule: "!self.matches(r'\\s')"
                    interrupt:
                      description: >-
                        What the host needs after the package is configured. The node is drained before
                        the package's first step.
                      nullable: true
                      properties:
                        services:
                          description: The systemd units that `service` restarts.
                          items:
                            type: string
                          type: array
                        type:
                          description: >-
                            reboot, service, restartAllServices (which reloads sysctls) or noop (which only
                            drains).
                          enum:
                          - reboot
                          - service
                          - restartAllServices
                          - noop
                          type: string
                      required:
                      - type
                      type: object
                    name:
                      description: If set, it equals the package's key.
                      maxLength: 43
                      nullable: true
                      type: string
                    resources:
                      description: "The requests and limits of the package's containers: all four or none. Unset means the namespace's LimitRange."
                      nullable: true
                      properties:
                        cpuLimit:
                          description: The most CPU to use. At least cpuRequest.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        cpuRequest:
                          description: The CPU to reserve, such as `500m`.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memoryLimit:
                          description: The most memory to use. At least memoryRequest.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                        memoryRequest:
                          description: The memory to reserve, such as `256Mi`.
                          minimum: 0.0
                          nullable: true
                          pattern: ^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?$
                          x-kubernetes-int-or-string: true
                      type: object
                      x-kubernetes-validations:
                      - message: >-
                          set all of cpuRequest, cpuLimit, memoryRequest and memoryLimit above zero, or
                          none
                        rule: >-
                          size([has(self.cpuRequest) && self.cpuRequest != 0 && self.cpuRequest != '0',
                          has(self.cpuLimit) && self.cpuLimit != 0 && self.cpuLimit != '0',
                          has(self.memoryRequest) && self.memoryRequest != 0 && self.memoryRequest != '0',
                          has(self.memoryLimit) && self.memoryLimit != 0 && self.memoryLimit != '0'].filter(given, given))
                          in [0, 4]
                    stageTimeout:
                      description: >-
                        The time limit of one attempt at a stage. Unset means the operator's default,
                        and 0 means none.
                      maxLength: 64
                      nullable: true
                      pattern: >-
                        ^(0|[0-9]{1,4}[dw]|([0-9]{1,4}[dw])?(([0-9]{1,6}(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                      type: string
                    uninstall:
                      description: Whether the package can be uninstalled, and whether it is to be.
                      nullable: true
                      properties:
                        apply:
                          default: false
                          description: Uninstall the package now.
                          type: boolean
                        enabled:
                          default: false
                          description: >-
                            The package has uninstall steps. They run when the rollout is deleted, or when
                            `apply` is set.
                          type: boolean
                      type: object
                      x-kubernetes-validations:
                      - message: uninstall.apply needs uninstall.enabled; set both
                        rule: self.enabled || !self.apply
                    version:
                      description: >-
                        A semantic version, with or without `v`. It is the image's tag, and it tells an
                        upgrade from a downgrade.
                      maxLength: 128
                      type: string
                      x-kubernetes-validations:
                      - message: it is not a semantic version; write it like 1.2.3
                        rule: >-
                          self.matches('^v?[0-9]+([.][0-9]+([.][0-9]+(-[-0-9A-Za-z]+([.][-0-9A-Za-z]+)*)?([+][-0-9A-Za-z]+([.][-0-9A-Za-z]+)*)?)?)?$')
                  required:
                  - image
                  - version
                  type: object
                  x-kubernetes-validations:
                  - message: configInterrupts has <name>, which matches no configMap key; fix or remove it
                    messageExpression: "'configInterrupts has %s, which matches no configMap key; fix or remove it'.format([self.configInterrupts.filter(key, !(key.contains('*') || has(self.configMap) && key in self.configMap))[0]])"
                    rule: "!has(self.configInterrupts) || self.configInterrupts.all(key, key.contains('*') || has(self.configMap) && key in self.configMap)"
                description: >-
                  The packages, by name. A name has 2 to 43 lower-case letters, digits and
                  dashes, with a letter at each end.
                maxProperties: 64
                type: object
                x-kubernetes-validations:
                - message: "package <name>: name it with 2 to 43 lower-case letters, digits and dashes, starting and ending with a letter"
                  messageExpression: "'package %s: name it with 2 to 43 lower-case letters, digits and dashes, starting and ending with a letter'.format([self.filter(key, !(key.matches('^[a-z][-a-z0-9]{0,41}[a-z]$')))[0]])"
                  rule: self.all(key, key.matches('^[a-z][-a-z0-9]{0,41}[a-z]$'))
                - message: "package <name>: its name differs from its key; remove the name"
                  messageExpression: "'package %s: its name differs from its key; remove the name'.format([self.filter(key, !(!has(self[key].name) || self[key].name == '' || self[key].name == key))[0]])"
                  rule: >-
                    self.all(key, !has(self[key].name) || self[key].name == '' || self[key].name ==
                    key)
                - message: "package <name>: dependsOn must name other packages of this rollout, at their versions; fix it, or add them"
                  messageExpression: "'package %s: dependsOn must name other packages of this rollout, at their versions; fix it, or add them'.format([self.filter(key, !(!has(self[key].dependsOn) || self[key].dependsOn.all(d, d != key && d in self && self[d].version == self[key].dependsOn[d])))[0]])"
                  rule: >-
                    self.all(key, !has(self[key].dependsOn) || self[key].dependsOn.all(d, d != key
                    && d in self && self[d].version == self[key].dependsOn[d]))
              podNonInterruptLabels:
                description: A node is not drained while it runs a pod that matches. Empty protects no pod.
                properties:
                  matchExpressions:
                    items:
                      properties:
                        key:
                          maxLength: 317
                          pattern: >-
                            ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            maxLength: 63
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: give values with In and NotIn, and none with Exists and DoesNotExist
                        rule: >-
                          (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                          0)
                    maxItems: 64
                    type: array
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      type: string
                    maxProperties: 64
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              priority:
                default: 200
                description: Lower goes first. Equal priorities go in name order.
                format: int64
                minimum: 1.0
                type: integer
              runtimeRequired:
                default: false
                description: Nodes keep the runtime-required taint until this rollout is complete on them.
                type: boolean
              runtimeRequiredCordonAfter:
                default: false
                description: >-
                  With runtimeRequired, cordon a node as that taint is removed, for somebody else
                  to uncordon.
                type: boolean
              sequencing:
                default: node
                description: |-
                  With `node`, a later rollout starts on a node once this one is complete there. With `all`, it waits until this
                  one is complete everywhere.
                enum:
                - node
                - all
                type: string
              serial:
                default: false
                description: Run one package at a time on each node.
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: it has both deploymentPolicy and interruptionBudget; remove one
              rule: "!has(self.deploymentPolicy) || self.deploymentPolicy == '' || !has(self.interruptionBudget) || !(has(self.interruptionBudget.count) || has(self.interruptionBudget.percent))"
          status:
            nullable: true
            properties:
              compartmentStatuses:
                additionalProperties:
                  properties:
                    batchState:
                      default:
                        currentBatch: 0
                      properties:
                        completedNodes:
                          format: int64
                          type: integer
                        consecutiveFailures:
                          format: int64
                          type: integer
                        currentBatch:
                          default: 0
                          description: Counted from 1.
                          format: int64
                          type: integer
                        failedNodes:
                          format: int64
                          type: integer
                        lastBatchFailed:
                          type: boolean
                        lastBatchSize:
                          format: int64
                          type: integer
                        shouldStop:
                          description: Too many batches failed. The compartment admits no node until it is reset.
                          type: boolean
                        unhealthyNodes:
                          description: >-
                            The nodes that the rollout has left unhealthy. One whose Node is deleted still
                            counts.
                          format: int64
                          type: integer
                      type: object
                    ceiling:
                      default: 0
                      description: How many of them its budget allows at once.
                      format: int64
                      type: integer
                    completed:
                      default: 0
                      format: int64
                      type: integer
                    inProgress:
                      default: 0
                      format: int64
                      type: integer
                    matched:
                      default: 0
                      description: The nodes in the compartment.
                      format: int64
                      type: integer
                    progressPercent:
                      default: 0
                      format: int64
                      type: integer
                  type: object
                description: >-
                  How each compartment stands. Remove this field to start again from the first
                  batch.
                type: object
              completeNodes:
                default: 0/0
                description: Complete nodes out of selected nodes, such as `3/5`.
                type: string
              conditions:
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              configUpdates:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: The keys that the latest edit of each package's configMap changed.
                type: object
              nodeBootIds:
                additionalProperties:
                  type: string
                description: Each node's latest boot ID.
                type: object
              nodeOrderOffset:
                default: 0
                description: How many nodes have left nodePriority.
                format: int64
                type: integer
              nodePriority:
                additionalProperties:
                  description: >-
                    Time is a wrapper around time.Time which supports correct marshaling to YAML
                    and JSON.  Wrappers are provided for many of the factory methods that the time
                    package offers.
                  format: date-time
                  type: string
                description: When each node of the current batch was admitted.
                type: object
              nodeReasons:
                additionalProperties:
                  type: string
                description: >-
                  What the unfinished nodes wait for, and what a person can do. It lists the
                  twenty worst.
                type: object
              nodeState:
                additionalProperties:
                  additionalProperties:
                    description: How far one package has come on one node.
                    properties:
                      containerSHA:
                        nullable: true
                        type: string
                      image:
                        default: ""
                        type: string
                      interruptPending:
                        type: boolean
                      name:
                        default: ""
                        type: string
                      restarts:
                        format: uint32
                        maximum: 4294967295.0
                        minimum: 0.0
                        type: integer
                      stage:
                        enum:
                        - apply
                        - upgrade
                        - config
                        - interrupt
                        - post-interrupt
                        - uninstall
                        - uninstall-interrupt
                        type: string
                      state:
                        enum:
                        - in_progress
                        - complete
                        - erroring
                        - skipped
                        - unknown
                        type: string
                      version:
                        default: ""
                        type: string
                    required:
                    - stage
                    - state
                    type: object
                  type: object
                description: A copy of each node's nodeState annotation.
                type: object
              nodeStatus:
                additionalProperties:
                  type: string
                description: Each node's status.
                type: object
              nodesInProgress:
                default: 0
                description: The nodes that are in progress or erroring.
                format: int64
                type: integer
              observedGeneration:
                description: The latest generation that reached `complete`.
                format: int64
                nullable: true
                type: integer
              operator:
                description: "`haulout`, once Haulout has written this status."
                type: string
              packageList:
                description: Each package as `name:version`.
                type: string
              parkedNodes:
                description: >-
                  Nodes that are parked for hardware repair, and get the packages when they
                  return. No other field counts them.
                format: int64
                nullable: true
                type: integer
              status:
                description: complete, in_progress, erroring, blocked, waiting, paused or disabled.
                type: string
            type: object
        required:
        - spec
        title: Skyhook
        type: object
        x-kubernetes-validations:
        - message: the name does not fit in node keys; use at most 53 characters
          optionalOldSelf: true
          rule: oldSelf.hasValue() || size(self.metadata.name) <= 53
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deploymentpolicies.skyhook.nvidia.com
spec:
  group: skyhook.nvidia.com
  names:
    categories:
    - haulout
    kind: DeploymentPolicy
    plural: deploymentpolicies
    singular: deploymentpolicy
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: The batches in which a rollout advances over its nodes
        properties:
          spec:
            properties:
              compartments:
                description: |-
                  Groups of nodes that advance independently. A node that several select goes to the one with the safest strategy
                  (fixed, linear, exponential, none), then the smaller budget, then the first name.
                items:
                  properties:
                    budget:
                      description: The most nodes that are worked on at once. It caps every batch.
                      properties:
                        count:
                          description: A number of nodes.
                          format: int64
                          minimum: 1.0
                          nullable: true
                          type: integer
                        percent:
                          description: A share of the compartment's nodes, rounded down, and at least one node.
                          format: int64
                          maximum: 100.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: give the budget exactly one of percent and count
                        rule: has(self.percent) != has(self.count)
                    name:
                      description: Its name in status and metrics.
                      maxLength: 253
                      minLength: 1
                      type: string
                      x-kubernetes-validations:
                      - message: the name __default__ is reserved; rename the compartment, or use spec.default
                        rule: self != '__default__'
                    selector:
                      description: Its nodes, among those that the rollout selects.
                      properties:
                        matchExpressions:
                          items:
                            properties:
                              key:
                                maxLength: 317
                                pattern: >-
                                  ^([a-z0-9]([-.a-z0-9]*[a-z0-9])?/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  maxLength: 63
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: give values with In and NotIn, and none with Exists and DoesNotExist
                              rule: >-
                                (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) >
                                0)
                          maxItems: 64
                          type: array
                        matchLabels:
                          additionalProperties:
                            maxLength: 63
                            type: string
                          maxProperties: 64
                          type: object
                      type: object
                      x-kubernetes-map-type: atomic
                    strategy:
                      description: |-
                        How batches grow. It is not inherited from the default: without one, every batch is as large as the budget, and
                        three failed batches in a row stop them.
                      nullable: true
                      properties:
                        exponential:
                          description: >-
                            Each batch has `growthFactor` times the nodes of the last, or that fraction
                            after a failed one.
                          nullable: true
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch's nodes that must succeed for the batch to pass.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            failureThreshold:
                              description: >-
                                How many failed batches in a row stop the compartment. Unset means 3, whatever
                                safetyLimit says.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            growthFactor:
                              default: 2
                              description: The ratio between batch sizes.
                              format: int64
                              minimum: 2.0
                              nullable: true
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            safetyLimit:
                              default: 50
                              description: |-
                                The percentage of progress from which failures neither slow the compartment nor count towards a
                                failureThreshold that is set.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          type: object
                        fixed:
                          description: Every batch has `initialBatch` nodes.
                          nullable: true
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch's nodes that must succeed for the batch to pass.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            failureThreshold:
                              description: >-
                                How many failed batches in a row stop the compartment. Unset means 3, whatever
                                safetyLimit says.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            safetyLimit:
                              default: 50
                              description: |-
                                The percentage of progress from which failures neither slow the compartment nor count towards a
                                failureThreshold that is set.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          type: object
                        linear:
                          description: >-
                            Each batch has `delta` more nodes than the last, or that many fewer after a
                            failed one.
                          nullable: true
                          properties:
                            batchThreshold:
                              default: 100
                              description: The percentage of a batch's nodes that must succeed for the batch to pass.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                            delta:
                              default: 1
                              description: The step between batch sizes.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            failureThreshold:
                              description: >-
                                How many failed batches in a row stop the compartment. Unset means 3, whatever
                                safetyLimit says.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            initialBatch:
                              default: 1
                              description: The size of the first batch.
                              format: int64
                              minimum: 1.0
                              nullable: true
                              type: integer
                            safetyLimit:
                              default: 50
                              description: |-
                                The percentage of progress from which failures neither slow the compartment nor count towards a
                                failureThreshold that is set.
                              format: int64
                              maximum: 100.0
                              minimum: 1.0
                              nullable: true
                              type: integer
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: give the strategy exactly one of fixed, linear and exponential
                        rule: "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)"
                  required:
                  - budget
                  - name
                  - selector
                  type: object
                maxItems: 128
                nullable: true
                type: array
                x-kubernetes-validations:
                - message: two compartments share a name; rename one
                  rule: self.all(a, self.exists_one(b, a.name == b.name))
                - message: two compartments have the same selector; merge them, or narrow one
                  rule: self.all(a, self.exists_one(b, a.selector == b.selector))
              default:
                description: The pace of the nodes that no compartment selects. Required.
                nullable: true
                properties:
                  budget:
                    description: The most nodes that are worked on at once. It caps every batch.
                    properties:
                      count:
                        description: A number of nodes.
                        format: int64
                        minimum: 1.0
                        nullable: true
                        type: integer
                      percent:
                        description: A share of the compartment's nodes, rounded down, and at least one node.
                        format: int64
                        maximum: 100.0
                        minimum: 1.0
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: give the budget exactly one of percent and count
                      rule: has(self.percent) != has(self.count)
                  strategy:
                    description: How batches grow. Required.
                    nullable: true
                    properties:
                      exponential:
                        description: >-
                          Each batch has `growthFactor` times the nodes of the last, or that fraction
                          after a failed one.
                        nullable: true
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch's nodes that must succeed for the batch to pass.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          failureThreshold:
                            description: >-
                              How many failed batches in a row stop the compartment. Unset means 3, whatever
                              safetyLimit says.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          growthFactor:
                            default: 2
                            description: The ratio between batch sizes.
                            format: int64
                            minimum: 2.0
                            nullable: true
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          safetyLimit:
                            default: 50
                            description: |-
                              The percentage of progress from which failures neither slow the compartment nor count towards a
                              failureThreshold that is set.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                      fixed:
                        description: Every batch has `initialBatch` nodes.
                        nullable: true
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch's nodes that must succeed for the batch to pass.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          failureThreshold:
                            description: >-
                              How many failed batches in a row stop the compartment. Unset means 3, whatever
                              safetyLimit says.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          safetyLimit:
                            default: 50
                            description: |-
                              The percentage of progress from which failures neither slow the compartment nor count towards a
                              failureThreshold that is set.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                      linear:
                        description: >-
                          Each batch has `delta` more nodes than the last, or that many fewer after a
                          failed one.
                        nullable: true
                        properties:
                          batchThreshold:
                            default: 100
                            description: The percentage of a batch's nodes that must succeed for the batch to pass.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                          delta:
                            default: 1
                            description: The step between batch sizes.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          failureThreshold:
                            description: >-
                              How many failed batches in a row stop the compartment. Unset means 3, whatever
                              safetyLimit says.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          initialBatch:
                            default: 1
                            description: The size of the first batch.
                            format: int64
                            minimum: 1.0
                            nullable: true
                            type: integer
                          safetyLimit:
                            default: 50
                            description: |-
                              The percentage of progress from which failures neither slow the compartment nor count towards a
                              failureThreshold that is set.
                            format: int64
                            maximum: 100.0
                            minimum: 1.0
                            nullable: true
                            type: integer
                        type: object
                    type: object
                    x-kubernetes-validations:
                    - message: give the strategy exactly one of fixed, linear and exponential
                      rule: "[has(self.fixed), has(self.linear), has(self.exponential)].exists_one(given, given)"
                required:
                - budget
                type: object
                x-kubernetes-validations:
                - message: "the default needs a strategy; add one, such as `strategy: {fixed: {initialBatch: 1}}`"
                  rule: has(self.strategy)
              resetBatchStateOnCompletion:
                default: true
                description: >-
                  Start again from the first batch after a rollout completes, and after a change
                  of version.
                nullable: true
                type: boolean
            type: object
            x-kubernetes-validations:
            - message: spec.default is missing; add it, with a budget and a strategy
              rule: has(self.default)
        required:
        - spec
        title: SkyhookPolicy
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rebootnodes.janitor.dgxc.nvidia.com
spec:
  group: janitor.dgxc.nvidia.com
  names:
    categories:
    - haulout
    kind: RebootNode
    plural: rebootnodes
    singular: rebootnode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.conditions[?(@.type=='SignalSent')].status
      name: SignalSent
      type: string
    - jsonPath: .status.conditions[?(@.type=='NodeReady')].status
      name: NodeReady
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A request to cordon, drain and reboot one node, once
        properties:
          spec:
            properties:
              force:
                default: false
                description: Accepted for NVSentinel's sake. It has no effect.
                type: boolean
              nodeName:
                description: The node to work on.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: nodeName cannot change; create another request
                  rule: self == oldSelf
            required:
            - nodeName
            type: object
          status:
            nullable: true
            properties:
              completionTime:
                description: Set once it has finished, well or badly.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: How far it has come.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              startTime:
                description: When it was first seen.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: RebootNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: terminatenodes.janitor.dgxc.nvidia.com
spec:
  group: janitor.dgxc.nvidia.com
  names:
    categories:
    - haulout
    kind: TerminateNode
    plural: terminatenodes
    singular: terminatenode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.conditions[?(@.type=='SignalSent')].status
      name: SignalSent
      type: string
    - jsonPath: .status.conditions[?(@.type=='NodeTerminated')].status
      name: NodeTerminated
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A request to cordon, drain and terminate one node
        properties:
          spec:
            properties:
              force:
                default: false
                description: Accepted for NVSentinel's sake. It has no effect.
                type: boolean
              nodeName:
                description: The node to work on.
                maxLength: 253
                minLength: 1
                type: string
                x-kubernetes-validations:
                - message: nodeName cannot change; create another request
                  rule: self == oldSelf
            required:
            - nodeName
            type: object
          status:
            nullable: true
            properties:
              completionTime:
                description: Set once it has finished, well or badly.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: How far it has come.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              startTime:
                description: When it was first seen.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: TerminateNode
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuresets.janitor.dgxc.nvidia.com
spec:
  group: janitor.dgxc.nvidia.com
  names:
    categories:
    - haulout
    kind: GPUReset
    plural: gpuresets
    singular: gpureset
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.nodeName
      name: Node
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A request to cordon and drain one node, and to reset some or all of its GPUs
        properties:
          spec:
            properties:
              nodeName:
                description: The node to work on.
                maxLength: 253
                minLength: 1
                type: string
              selector:
                description: The GPUs to reset. With none, all are.
                nullable: true
                properties:
                  pciBusIDs:
                    description: Each is like 0000:3b:00.0.
                    items:
                      maxLength: 16
                      pattern: ^[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-9a-fA-F]$
                      type: string
                    maxItems: 64
                    type: array
                  uuids:
                    description: Each is GPU- and a UUID.
                    items:
                      maxLength: 40
                      pattern: ^GPU-[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$
                      type: string
                    maxItems: 64
                    type: array
                type: object
            required:
            - nodeName
            type: object
            x-kubernetes-validations:
            - message: the node and the GPUs cannot change; create another GPUReset
              rule: self == oldSelf
          status:
            nullable: true
            properties:
              completionTime:
                description: Set once it has finished, well or badly.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: How far it has come.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              jobRef:
                description: The pod that resets the GPUs.
                nullable: true
                properties:
                  kind:
                    default: ""
                    description: Always Pod.
                    type: string
                  name:
                    default: ""
                    description: The pod's name.
                    type: string
                  namespace:
                    default: ""
                    description: The operator's.
                    type: string
                type: object
              phase:
                default: ""
                description: >-
                  Pending, InProgress, Succeeded or Failed. The condition Complete is True for
                  both of the last.
                type: string
              startTime:
                description: When it was first seen.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: GPUReset
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: externalremediationrequests.nvsentinel.dgxc.nvidia.com
spec:
  group: nvsentinel.dgxc.nvidia.com
  names:
    categories:
    - haulout
    kind: ExternalRemediationRequest
    plural: externalremediationrequests
    shortNames:
    - extrr
    singular: externalremediationrequest
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.healthEvent.nodeName
      name: Node
      type: string
    - jsonPath: .status.conditions[?(@.type=='NVSentinelOwnershipReleased')].status
      name: Released
      type: string
    - jsonPath: .status.conditions[?(@.type=='ExternalRemediationComplete')].status
      name: Complete
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        description: A request to cordon and drain one node, and to hand it to another system
        properties:
          spec:
            properties:
              healthEvent:
                description: >-
                  The health event that it is for. Only nodeName is read; the rest is kept for
                  the other system.
                properties:
                  nodeName:
                    description: The node to hand over.
                    maxLength: 253
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: nodeName cannot change; create another request
                      rule: self == oldSelf
                required:
                - nodeName
                type: object
                x-kubernetes-preserve-unknown-fields: true
            required:
            - healthEvent
            type: object
          status:
            nullable: true
            properties:
              completionTime:
                description: Set once it has finished, well or badly.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: How far it has come.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              startTime:
                description: When it was first seen.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: ExternalRemediationRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: validationrequests.nvsentinel.nvidia.com
spec:
  group: nvsentinel.nvidia.com
  names:
    categories:
    - haulout
    kind: ValidationRequest
    plural: validationrequests
    singular: validationrequest
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          A request to cordon, drain and test some nodes. One that fails stays cordoned
          until the request is deleted
        properties:
          spec:
            properties:
              nodes:
                description: The nodes to test.
                items:
                  properties:
                    name:
                      description: The Node's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 512
                minItems: 1
                type: array
                x-kubernetes-validations:
                - message: nodes cannot change; create another request
                  rule: self == oldSelf
              tests:
                description: >-
                  Names in the validation.tests of each node's FleetPolicy. The default is those
                  without onRequest.
                items:
                  maxLength: 63
                  type: string
                maxItems: 16
                type: array
            required:
            - nodes
            type: object
          status:
            nullable: true
            properties:
              completionTime:
                description: When its last node finished.
                format: date-time
                nullable: true
                type: string
              conditions:
                description: Succeeded.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              phase:
                default: Pending
                description: It has Succeeded once every node that exists has passed, and at least one has.
                enum:
                - Pending
                - Running
                - Succeeded
                - Failed
                type: string
              skipped:
                description: What was left out.
                nullable: true
                properties:
                  nodes:
                    default: []
                    description: The nodes that do not exist.
                    items:
                      type: string
                    type: array
                type: object
              startTime:
                description: When it was first seen.
                format: date-time
                nullable: true
                type: string
              testGroups:
                description: One for each node.
                items:
                  properties:
                    attempts:
                      description: Its latest runs, oldest first.
                      items:
                        properties:
                          endTime:
                            description: When it ended.
                            format: date-time
                            nullable: true
                            type: string
                          failedNodes:
                            description: The node, once it has been found to be at fault.
                            items:
                              type: string
                            type: array
                          failureReason:
                            description: TestFailed, TestTimeout, TestSlow, TestNotRun or Interrupted.
                            nullable: true
                            type: string
                          objectName:
                            default: ""
                            description: The node's pod.
                            type: string
                          phase:
                            default: Pending
                            description: That of the whole run, if it spanned nodes.
                            enum:
                            - Pending
                            - Running
                            - Succeeded
                            - Failed
                            type: string
                          startTime:
                            description: When it was first seen.
                            format: date-time
                            nullable: true
                            type: string
                        type: object
                      type: array
                    message:
                      default: ""
                      description: What it waits for, or why it failed.
                      type: string
                    name:
                      default: ""
                      description: The node's name.
                      type: string
                    nodes:
                      default: []
                      description: That one node.
                      items:
                        type: string
                      type: array
                    phase:
                      default: Pending
                      description: How it stands.
                      enum:
                      - Pending
                      - Running
                      - Succeeded
                      - Failed
                      type: string
                    state:
                      description: Waiting, Draining, Running, Succeeded, Failed, Cancelled or NodeGone.
                      nullable: true
                      type: string
                  type: object
                type: array
            type: object
        required:
        - spec
        title: ValidationRequest
        type: object
    served: true
    storage: true
    subresources:
      status: {}
