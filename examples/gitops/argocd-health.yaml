# Merge this into Argo CD's own ConfigMap, as a Kustomize patch, or by copying the keys to `configs.cm` in the values of
# its Helm chart. Applying it as it is could remove Argo CD's other settings.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
  namespace: argocd
data:
  # A tripped breaker is only mentioned. Degraded would fail the sync wave, and keep out the commit that has the fix.
  resource.customizations.health.haulout.dev_FleetPolicy: |
    local current = {}
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      if condition.observedGeneration == obj.metadata.generation then
        current[condition.type] = condition
      end
    end
    if current.Accepted == nil then
      return {status = "Progressing", message = "Waiting for Haulout to read this version"}
    elseif current.Accepted.status ~= "True" then
      return {status = "Degraded", message = current.Accepted.message}
    end
    for _, name in ipairs({"BreakerTripped", "RivalRunning", "Misconfigured"}) do
      if current[name] ~= nil and current[name].status == "True" then
        return {status = "Healthy", message = current[name].message}
      end
    end
    return {status = "Healthy", message = "In force"}

  # A rollout's status.observedGeneration moves only when it completes, so this reads that of each condition.
  resource.customizations.health.nodewright.nvidia.com_NodeWright: &rollout |
    local current = {}
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      if condition.observedGeneration == obj.metadata.generation then
        current[condition.type] = condition
      end
    end
    local displaced = current.RivalOperator or current.Superseded
    if displaced ~= nil then
      return {status = "Degraded", message = displaced.message}
    end

    -- An annotation does not change the generation, so the status must also agree with these two.
    local prefix = obj.kind == "Skyhook" and "skyhook.nvidia.com/" or "nodewright.nvidia.com/"
    local annotations = obj.metadata.annotations or {}
    local ready = current.Ready
    if ready == nil
      or (ready.reason == "Paused") ~= (annotations[prefix .. "pause"] == "true")
      or (ready.reason == "Disabled" and annotations[prefix .. "disable"] ~= "true") then
      return {status = "Progressing", message = "Waiting for Haulout to read this version"}
    end

    local health = {
      NodesConverged = "Healthy",
      Paused = "Suspended",
      Disabled = "Suspended",
      Erroring = "Degraded",
      Blocked = "Degraded",
    }
    return {status = health[ready.reason] or "Progressing", message = ready.message}
  resource.customizations.health.skyhook.nvidia.com_Skyhook: *rollout

  # A hold's status has no generation, so it may show the earlier phase for a moment after an edit.
  resource.customizations.health.haulout.dev_NodeHold: |
    local status = obj.status or {message = "Waiting for Haulout to read it"}
    local health = {Held = "Healthy", Expired = "Healthy", Cancelled = "Degraded", NodeGone = "Degraded"}
    return {status = health[status.phase or ""] or "Progressing", message = status.message}

  # Parked is what was asked for, until spec.done is set. Suspended would hold up later sync waves for weeks.
  resource.customizations.health.haulout.dev_HardwareRepair: |
    local status = obj.status
    if status == nil or (status.phase == "Parked" and obj.spec.done) then
      return {status = "Progressing", message = "Waiting for Haulout to read this version"}
    end
    local health = {Parked = "Healthy", Succeeded = "Healthy", Cancelled = "Degraded"}
    return {status = health[status.phase] or "Progressing", message = status.message}
