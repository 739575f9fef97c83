/* A stand-in for libnvidia-ml. Each value is a file in `state` beside it: ADDRESS.KEY for a GPU, and .KEY for the
 * driver. A file holds a number, or `!STATUS` for a failure, or `hang` or `crash`. Without one, all is well.
 *
 * Compiled with `-include nvml.h`, it takes its types and prototypes from NVIDIA's header, which checks them. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef NVML_API_VERSION
typedef unsigned nvmlReturn_t, nvmlEnableState_t, nvmlMemoryErrorType_t, nvmlEccCounterType_t, nvmlPstates_t,
    nvmlPageRetirementCause_t, nvmlIntNvLinkDeviceType_t, nvmlPerfPolicyType_t, nvmlTemperatureSensors_t,
    nvmlTemperatureThresholds_t;
typedef void *nvmlDevice_t;
typedef struct {
    char busIdLegacy[16];
    unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
    char busId[32];
} nvmlPciInfo_t;
typedef struct { nvmlPciInfo_t pciInfo; char uuid[80]; } nvmlExcludedDeviceInfo_t;
typedef struct { unsigned char clusterUuid[16]; unsigned status, cliqueId; unsigned char state; } nvmlGpuFabricInfo_t;
typedef struct {
    unsigned version;
    unsigned char clusterUuid[16];
    unsigned status, cliqueId;
    unsigned char state;
    unsigned healthMask;
} nvmlGpuFabricInfo_v2_t, nvmlGpuFabricInfoV_t;
typedef struct { unsigned version; unsigned char ibGuid[16], chassisSerialNumber[16], rest[5]; } nvmlPlatformInfo_t;
typedef struct {
    unsigned fieldId, scopeId;
    long long timestamp, latencyUsec;
    unsigned valueType, nvmlReturn;
    union { double dVal; int siVal; } value;
} nvmlFieldValue_t;
typedef struct {
    unsigned version;
    unsigned long long uncorrected[2], aggregateCor, others[8];
    unsigned bThresholdExceeded;
} nvmlEccSramErrorStatus_t;
typedef struct { unsigned version, bChannelRepairPending, bTpcRepairPending; } nvmlRepairStatus_t;
typedef struct { unsigned bUnrepairableMemory; } nvmlUnrepairableMemoryStatus_v1_t;
typedef struct { unsigned version; int marginTemperature; } nvmlMarginTemperature_t;
typedef struct { unsigned long long referenceTime, violationTime; } nvmlViolationTime_t;
enum {
    NVML_ERROR_INVALID_ARGUMENT = 2, NVML_ERROR_NOT_SUPPORTED = 3, NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25, NVML_VALUE_TYPE_SIGNED_INT = 5, NVML_VOLATILE_ECC = 0,
    NVML_MEMORY_ERROR_TYPE_UNCORRECTED = 1, NVML_FI_DEV_NVLINK_REMOTE_NVLINK_ID = 146,
    NVML_FI_DEV_NVLINK_GET_STATE = 165, NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT = 194,
    nvmlPlatformInfo_v2 = 0x200002c, nvmlGpuFabricInfo_v2 = 0x2000024, nvmlEccSramErrorStatus_v1 = 0x1000068,
    nvmlRepairStatus_v1 = 0x100000c, nvmlMarginTemperature_v1 = 0x1000008,
};
#endif

/* The GPU that was last asked for. Handles are not told apart. */
static char gpu[32];

static FILE *open_state(const char *key, const char *mode) {
    Dl_info self;
    char path[4096];
    dladdr(open_state, &self);
    int folder = strrchr(self.dli_fname, '/') - self.dli_fname;
    snprintf(path, sizeof path, "%.*s/state/%s.%s", folder, self.dli_fname, gpu, key);
    return fopen(path, mode);
}

static void note(const char *key) {
    FILE *file = open_state(key, "a");
    fprintf(file, "%d\n", getpid());
    fclose(file);
}

static long long value;

/* Sets `value`. */
static nvmlReturn_t look_up(const char *key, long long usual) {
    char text[32] = "";
    FILE *file = open_state(key, "r");
    value = usual;
    if (!file) return 0;
    fscanf(file, "%31s", text);
    fclose(file);
    if (!strcmp(text, "hang")) note("hung"), pause();
    if (!strcmp(text, "crash")) raise(SIGKILL);
    value = strtoll(text, NULL, 0);
    return text[0] == '!' ? atoi(text + 1) : 0;
}

#define TRY(key, usual) do { nvmlReturn_t status = look_up(key, usual); if (status) return status; } while (0)
#define GETTER(function, type, key, usual) \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { TRY(key, usual); *out = value; return 0; }

nvmlReturn_t nvmlInit_v2(void) {
    note("starts");
    printf("WARNING: the library \xff prints too");
    fflush(stdout);
    return look_up("init", 0);
}
nvmlReturn_t nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(nvmlReturn_t status) { return status == 9 ? "Driver Not Loaded" : "Unknown Error"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "570.86.15"); return 0; }

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *device) {
    snprintf(gpu, sizeof gpu, "%s", address);
    return look_up("handle", 0);
}
GETTER(nvmlDeviceGetIndex, unsigned, "index", 0)
nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *out, unsigned size) {
    TRY("uuid", 0);
    snprintf(out, size, "GPU-%lld", value);
    return 0;
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *out, unsigned size) { snprintf(out, size, "H100"); return 0; }
nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *out, unsigned size) {
    TRY("serial", 165);
    snprintf(out, size, "%lld", value);
    return 0;
}
nvmlReturn_t nvmlDeviceGetPlatformInfo(nvmlDevice_t device, nvmlPlatformInfo_t *out) {
    if (out->version != nvmlPlatformInfo_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memcpy(out->chassisSerialNumber, "1820425190259", 13);
    return 0;
}

nvmlReturn_t nvmlGetExcludedDeviceCount(unsigned *out) { TRY("excluded", 0); *out = value; return 0; }
nvmlReturn_t nvmlGetExcludedDeviceInfoByIndex(unsigned index, nvmlExcludedDeviceInfo_t *out) {
    sscanf(gpu, "%x:%x:%x", &out->pciInfo.domain, &out->pciInfo.bus, &out->pciInfo.device);
    return 0;
}

GETTER(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, "persistent", 1)
GETTER(nvmlDeviceGetPerformanceState, nvmlPstates_t, "pstate", 0)
GETTER(nvmlDeviceGetCurrPcieLinkWidth, unsigned, "width", 16)
GETTER(nvmlDeviceGetMaxPcieLinkWidth, unsigned, "max-width", 16)
GETTER(nvmlDeviceGetMaxPcieLinkGeneration, unsigned, "generation", 5)
GETTER(nvmlDeviceGetPcieReplayCounter, unsigned, "replays", 150)
GETTER(nvmlDeviceGetPowerUsage, unsigned, "power", 70000)
/* Only under its older name. */
GETTER(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "reasons", 0x1)
GETTER(nvmlDeviceGetRetiredPagesPendingStatus, nvmlEnableState_t, "pages-pending", 0)

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                         unsigned long long *out) {
    /* A few corrected and lifetime errors are no fault. */
    if (type != NVML_MEMORY_ERROR_TYPE_UNCORRECTED) TRY("corrected", 7);
    else if (counter != NVML_VOLATILE_ECC) TRY("lifetime-ecc", 7);
    else TRY("ecc", 0);
    *out = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetSramEccErrorStatus(nvmlDevice_t device, nvmlEccSramErrorStatus_t *out) {
    if (out->version != nvmlEccSramErrorStatus_v1) abort();
    TRY("sram-corrected", 0);
    out->aggregateCor = value;
    TRY("sram", 0);
    out->bThresholdExceeded = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetRepairStatus(nvmlDevice_t device, nvmlRepairStatus_t *out) {
    if (out->version != nvmlRepairStatus_v1) abort();
    TRY("repair", 0);
    out->bTpcRepairPending = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetUnrepairableMemoryFlag_v1(nvmlDevice_t device, nvmlUnrepairableMemoryStatus_v1_t *out) {
    TRY("unrepairable", 0);
    out->bUnrepairableMemory = value;
    return 0;
}
nvmlReturn_t nvmlDeviceValidateInforom(nvmlDevice_t device) {
    note("validations");
    return look_up("inforom", 0);
}
nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *out) {
    if (out->version != nvmlMarginTemperature_v1) abort();
    TRY("margin", 50);
    out->marginTemperature = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *out) {
    TRY("temperature", 33);
    *out = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetTemperatureThreshold(nvmlDevice_t device, nvmlTemperatureThresholds_t kind, unsigned *out) {
    TRY("slowdown-temperature", 89);
    *out = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetViolationStatus(nvmlDevice_t device, nvmlPerfPolicyType_t kind, nvmlViolationTime_t *out) {
    TRY("time-slowed", 5);
    out->violationTime = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *corrected, unsigned *uncorrected,
                                       unsigned *pending, unsigned *failed) {
    TRY("rows", 2);
    *corrected = *uncorrected = value;
    TRY("remap-pending", 0);
    *pending = value;
    TRY("remap-failed", 0);
    *failed = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetRetiredPages(nvmlDevice_t device, nvmlPageRetirementCause_t cause, unsigned *count,
                                       unsigned long long *addresses) {
    if (!addresses) return NVML_ERROR_INVALID_ARGUMENT;
    TRY("pages-per-cause", 0);
    unsigned room = *count;
    *count = value;
    return room < value ? NVML_ERROR_INSUFFICIENT_SIZE : 0;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    TRY("mig", 0);
    *current = value;
    *pending = !value;
    return 0;
}
/* It has four links, of which the first `links` are up. */
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *out) {
    if (link >= 4) return NVML_ERROR_INVALID_ARGUMENT;
    TRY("links", 4);
    *out = link < value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetNvLinkRemoteDeviceType(nvmlDevice_t device, unsigned link, nvmlIntNvLinkDeviceType_t *out) {
    TRY("remote-type", 2);
    *out = value;
    return 0;
}
nvmlReturn_t nvmlDeviceGetNvLinkRemotePciInfo_v2(nvmlDevice_t device, unsigned link, nvmlPciInfo_t *out) {
    out->bus = 0xc0 + link / 2;
    return 0;
}
/* Any other field is `field-ID`, of the first link or of the whole GPU. Without a file it is not supported. */
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        char key[32];
        snprintf(key, sizeof key, "field-%u", field->fieldId);
        switch (field->fieldId) {
        case NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT: value = -2; break;
        case NVML_FI_DEV_NVLINK_REMOTE_NVLINK_ID: value = 30 + field->scopeId; break;
        case NVML_FI_DEV_NVLINK_GET_STATE: field->nvmlReturn = look_up("idle-link-state", 0); break;
        default:
            look_up(key, -1);
            if (value < 0 || field->scopeId) field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        }
        field->valueType = NVML_VALUE_TYPE_SIGNED_INT;
        field->value.siVal = value;
    }
    return 0;
}

nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *out) {
    TRY("fabric-state", 3);
    out->state = value;
    out->status = look_up("fabric-status", 0);
    return 0;
}
nvmlReturn_t nvmlDeviceGetGpuFabricInfoV(nvmlDevice_t device, nvmlGpuFabricInfoV_t *out) {
    if (out->version != nvmlGpuFabricInfo_v2) abort();
    TRY("versioned-fabric", 0);
    TRY("fabric-health", 0x1aa);
    out->healthMask = value;
    TRY("fabric-state", 3);
    out->state = value;
    out->status = look_up("fabric-status", 0);
    return 0;
}
