-- Argo CD's health check for NodeTaintPolicy. It goes in the argocd-cm ConfigMap, under the key
-- resource.customizations.health.taintkeeper.dev_NodeTaintPolicy

---@type {observedGeneration: integer?, conditions: {type: string, status: string, reason: string, message: string}[]?}
local status = obj.status or {}
---@type {status: string, message: string}
local health = { status = "Progressing", message = "Waiting for taintkeeper to see this generation" }
if status.observedGeneration ~= obj.metadata.generation then
  return health
end

-- These are work under way. A drain meets a full budget or waits for a replacement as a matter of course.
---@type table<string, boolean>
local under_way = {
  Progressing = true, Waiting = true, Draining = true, EvictionRefused = true, ReplacementPending = true,
}

for _, condition in ipairs(status.conditions or {}) do
  if condition.type == "Ready" then
    health.message = condition.message
    if condition.status == "True" then
      health.status = "Healthy"
    elseif not under_way[condition.reason] then
      health.status = "Degraded"
    end
  elseif condition.type == "Stalled" and condition.status == "True" then
    -- A drain that has been blocked for long keeps its reason, but now waits for a person.
    return { status = "Degraded", message = condition.message }
  end
end
return health
