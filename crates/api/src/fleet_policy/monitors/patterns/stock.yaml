# The stock rules, written as a user would write them. Their names are NVSentinel's.
- name: MultipleRemediations
  kind: Remediations
  events: {fatal: true}
  count: 5
  window: 168h
  message: The node fails again after each repair
- name: RepeatedXIDErrorOnSameGPU
  events:
    checks: [SysLogsXIDError]
    # A faulty program can cause the first nine on a sound GPU. The rest are notices.
    exceptCodes: ["8", "11", "13", "25", "31", "32", "68", "69", "137", "106", "107", "154", "162"]
  per: [GPU, code]
  count: 5
  gap: 3m
  message: One Xid keeps coming back on this GPU
- name: RepeatedXID31OnSameGPU
  events: {checks: [SysLogsXIDError], codes: ["31"]}
  per: [GPU]
  gap: 3m
  action: RUN_DCGMEUD
  fatal: false # A faulty job that is started twice looks the same.
  message: Page faults recur on this GPU; test it if different programs caused them
- name: RepeatedXID31OnDifferentGPU
  kind: Spread
  events: {checks: [SysLogsXIDError], codes: ["31"]}
  across: [GPU]
  action: NONE
  message: Page faults on several GPUs point to the program
- name: RepeatedXID13OnSameGPCAndTPC
  events: {checks: [SysLogsXIDError], codes: ["13"]}
  per: [GPU, GPC, TPC]
  gap: 15s
  action: RUN_DCGMEUD
  fatal: false # Likewise.
  message: Exceptions recur in one part of this GPU; test it if different programs caused them
- name: RepeatedXID13OnDifferentGPCAndTPC
  kind: Spread
  events: {checks: [SysLogsXIDError], codes: ["13"]}
  per: [GPU]
  across: [GPC, TPC]
  action: NONE
  message: Exceptions in several parts of this GPU point to the program
- name: XIDErrorSoloNoBurst
  kind: Solo
  events: {checks: [SysLogsXIDError], codes: ["13", "31"]}
  per: [GPU, code]
  gap: 3m
  action: NONE
  message: An isolated error, most likely of the program
- name: RepeatedNICDriverError
  events: {checks: [SysLogsNICDriverError], exceptCodes: [access_reg_failed], fatal: false}
  per: [code]
  count: 3
  window: 1h
  message: The NIC driver keeps logging one error
- name: RepeatedNICDegradation
  events: {checks: [InfiniBandDegradationCheck, EthernetDegradationCheck], fatal: false}
  per: [NIC, NICPort]
  count: 3
  window: 1h
  message: The error counters of this port keep passing their limits
- name: XID74Reg0SoloNVLinkError
  kind: Alone
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 0, bits: [1, 20]}}
  per: [GPU]
  message: An NVLink error that no other fault of this GPU explains
- name: XID74Reg0ECCParityError
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 0, bits: [4, 5]}}
  per: [GPU, NVLINK]
  message: ECC or parity errors recur on this NVLink
- name: RepeatedXID74Reg0HardwareIssue
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 0, bits: [8, 9, 12, 16, 17, 24, 28]}}
  per: [GPU]
  message: NVLink hardware errors recur on this GPU
- name: XID74Reg0SignalIntegrityError
  kind: Alone
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 0, bits: [21, 22]}}
  per: [GPU]
  message: This NVLink has a poor signal, and no other fault explains it
- name: XID74Reg0Bit27Or29Set
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 0, bits: [27, 29]}}
  per: [GPU]
  message: NVLink errors recur on this GPU
- name: RepeatedXID74Reg2HardwareIssue
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 2, bits: [0, 1, 2, 6]}}
  per: [GPU, NVLINK]
  message: Hardware errors recur on this NVLink
- name: XID74Reg2Bit13Set
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 2, bits: [13]}}
  per: [GPU]
  count: 1
  message: An NVLink error that should never occur
- name: RepeatedXID74Reg2Bit16Or19Set
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 2, bits: [16, 19]}}
  per: [GPU]
  message: NVLink errors recur on this GPU
- name: RepeatedXID74Reg2Bit17Or18Set
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 2, bits: [17, 18]}}
  per: [GPU]
  message: NVLink errors recur on this GPU
- name: XID74Reg3UnexpectedError
  kind: Alone
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 3, bits: [16, 17]}}
  per: [GPU]
  message: An NVLink error that no other fault of this GPU explains
- name: XID74Reg3Bit18Set
  kind: Alone
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 3, bits: [18]}}
  per: [GPU]
  message: An NVLink error that no other fault of this GPU explains
- name: XID74Reg4HardwareIssue
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 4, bits: [18, 19, 21, 22, 24, 25, 27, 28]}}
  per: [GPU, NVLINK]
  message: Hardware errors recur on this NVLink
- name: XID74Reg4ECCError
  events: {checks: [SysLogsXIDError], codes: ["74"], register: {index: 4, bits: [20, 23, 26, 29]}}
  per: [GPU, NVLINK]
  action: NONE
  message: ECC errors recur on this NVLink
