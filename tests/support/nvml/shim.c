/* A libnvidia-ml.so.1 that answers from the file that NVML_SHIM_SCENARIO names.
 *
 * Each line is `KEY VALUE`; a GPU's keys start with its index, as in `3.temperature 41`. A key
 * that is absent is not supported. A value of `!N` gives NVML error N, `!hang` never returns,
 * `!deadlock` also blocks every other call, and `!crash` aborts. `3.all` governs every call on that
 * GPU. The file is read again whenever it changes.
 *
 * A link's reading is that of `KEY/LINK`, or else of `KEY/all`, or else 0 for a KEY that is link 0's.
 */
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, BAD_VERSION = 25 };
enum { VALUE_SIZE = 96, DRIVER = -1 };
typedef unsigned long long u64;
typedef void *device;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char scenario[1 << 16] = "\n";
static struct stat loaded;

static void reload(void) {
    const char *path = getenv("NVML_SHIM_SCENARIO");
    struct stat now;
    if (!path || stat(path, &now)) return;
    if (now.st_ino == loaded.st_ino && !memcmp(&now.st_mtim, &loaded.st_mtim, sizeof now.st_mtim))
        return;
    FILE *file = fopen(path, "r");
    if (!file) return;
    scenario[1 + fread(scenario + 1, 1, sizeof scenario - 2, file)] = 0;
    fclose(file);
    loaded = now;
}

static int find(int gpu, const char *key, char *value) {
    char start[64];
    if (gpu == DRIVER) snprintf(start, sizeof start, "\n%s ", key);
    else snprintf(start, sizeof start, "\n%d.%s ", gpu, key);
    const char *line = strstr(scenario, start);
    if (!line) return 0;
    line += strlen(start);
    snprintf(value, VALUE_SIZE, "%.*s", (int)strcspn(line, "\n"), line);
    return 1;
}

static int lookup(int gpu, const char *key, char *value) {
    pthread_mutex_lock(&lock);
    reload();
    int found = find(gpu, "all", value) || find(gpu, key, value);
    if (!found || strcmp(value, "!deadlock")) pthread_mutex_unlock(&lock);
    if (!found) return NOT_SUPPORTED;
    if (!strcmp(value, "!crash")) _exit(134);
    while (!strcmp(value, "!hang") || !strcmp(value, "!deadlock")) pause();
    return value[0] == '!' ? atoi(value + 1) : OK;
}

static int index_of(device handle) { return (int)(intptr_t)handle - 1; }

static int text(int gpu, const char *key, char *out, unsigned size) {
    char value[VALUE_SIZE];
    int error = lookup(gpu, key, value);
    if (!error) snprintf(out, size, "%s", value);
    return error;
}

static int wide(device handle, const char *key, u64 *out) {
    char value[VALUE_SIZE];
    int error = lookup(index_of(handle), key, value);
    if (!error) *out = strtoull(value, NULL, 0);
    return error;
}

static int narrow(device handle, const char *key, unsigned *out) {
    u64 value = 0;
    int error = wide(handle, key, &value);
    if (!error) *out = (unsigned)value;
    return error;
}

static int of_link(device handle, const char *key, unsigned link, u64 *out) {
    char own[48], common[48];
    snprintf(own, sizeof own, "%s/%u", key, link);
    snprintf(common, sizeof common, "%s/all", key);
    int error = wide(handle, own, out);
    if (error == NOT_SUPPORTED) error = wide(handle, common, out);
    if (error != NOT_SUPPORTED) return error;
    error = wide(handle, key, out);
    if (link) *out = 0;
    return error;
}

#define TEXT(name, key) \
    int name(device d, char *out, unsigned size) { return text(index_of(d), key, out, size); }
#define NUMBER(name, key) \
    int name(device d, unsigned *out) { return narrow(d, key, out); }
#define MODE(name, key) \
    int name(device d, unsigned *now, unsigned *next) { return *next = 0, narrow(d, key, now); }

int nvmlInitWithFlags(unsigned flags) { return narrow(NULL, "init", &flags); }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(DRIVER, "driver", out, size); }
int nvmlDeviceGetCount_v2(unsigned *out) { return narrow(NULL, "count", out); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *out) {
    *out = (device)(intptr_t)(index + 1);
    return narrow(*out, "handle", &index);
}

TEXT(nvmlDeviceGetName, "product")
TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetVbiosVersion, "vbios")
TEXT(nvmlDeviceGetSerial, "serial")
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, "pcie_generation")
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, "pcie_width")
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, "max_pcie_generation")
NUMBER(nvmlDeviceGetMaxPcieLinkWidth, "max_pcie_width")
NUMBER(nvmlDeviceGetPcieReplayCounter, "pcie_replays")
NUMBER(nvmlDeviceGetPowerUsage, "power")
NUMBER(nvmlDeviceGetEnforcedPowerLimit, "power_limit")
NUMBER(nvmlDeviceGetPowerManagementDefaultLimit, "default_power_limit")
NUMBER(nvmlDeviceGetPersistenceMode, "persistence")
NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, "retirement_pending")
NUMBER(nvmlDeviceGetUtilizationRates, "utilization")
MODE(nvmlDeviceGetEccMode, "ecc")
MODE(nvmlDeviceGetMigMode, "mig")

int nvmlDeviceGetCurrentClocksEventReasons(device d, u64 *out) { return wide(d, "clock_reasons", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(device d, u64 *out) { return wide(d, "throttle_reasons", out); }
int nvmlDeviceGetClockInfo(device d, int type, unsigned *out) { return narrow(d, "clock", out); }
int nvmlDeviceGetTemperature(device d, int sensor, unsigned *out) { return narrow(d, "temperature", out); }

int nvmlDeviceValidateInforom(device d) {
    unsigned ignored;
    return narrow(d, "inforom", &ignored);
}

int nvmlDeviceGetTemperatureThreshold(device d, int which, unsigned *out) {
    return narrow(d, which == 1 ? "slowdown_temperature" : which == 2 ? "max_memory_temperature" : "", out);
}

int nvmlDeviceGetTotalEccErrors(device d, int uncorrected, int lifetime, u64 *out) {
    return wide(d, lifetime ? "ecc_lifetime" : uncorrected ? "ecc_uncorrected" : "ecc_corrected", out);
}

struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char address[32]; };

int nvmlDeviceGetPciInfo_v3(device d, struct pci *out) {
    int error = text(index_of(d), "address", out->address, sizeof out->address);
    if (error) return error;
    sscanf(out->address, "%x:%x:%x", &out->domain, &out->bus, &out->device);
    error = narrow(d, "pci_id", &out->id);
    out->id = out->id << 16 | 0x10de;
    return error;
}

struct sram { unsigned version; u64 counts[11]; unsigned exceeded; };

int nvmlDeviceGetSramEccErrorStatus(device d, struct sram *out) {
    if (out->version != (1 << 24 | sizeof *out)) return BAD_VERSION;
    return narrow(d, "sram_exceeded", &out->exceeded);
}

int nvmlDeviceGetRemappedRows(device d, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    *corrected = 0;
    narrow(d, "remap_pending", pending);
    narrow(d, "remap_failed", failed);
    return narrow(d, "remapped_rows", uncorrected);
}

struct repairs { unsigned version, channel, tpc; };

int nvmlDeviceGetRepairStatus(device d, struct repairs *out) {
    if (out->version != (1 << 24 | sizeof *out)) return BAD_VERSION;
    narrow(d, "tpc_repair", &out->tpc);
    return narrow(d, "channel_repair", &out->channel);
}

struct unrepairable { unsigned version, flag; };

int nvmlDeviceGetUnrepairableMemoryFlag_v1(device d, struct unrepairable *out) {
    return narrow(d, "unrepairable", &out->flag);
}

int nvmlDeviceGetRetiredPages(device d, int cause, unsigned *count, u64 *pages) {
    int error = narrow(d, cause ? "retired_double_bit" : "retired_single_bit", count);
    return error ? error : *count && !pages ? INSUFFICIENT_SIZE : OK;
}

int nvmlDeviceGetNvLinkState(device d, unsigned link, unsigned *out) {
    unsigned links = 0, active = 0;
    int error = narrow(d, "nvlinks", &links);
    if (error || link >= links) return error ? error : INVALID_ARGUMENT;
    error = narrow(d, "active_nvlinks", &active);
    *out = link < active;
    return error;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(device d, unsigned link, unsigned *out) {
    return narrow(d, "nvlink_far_end", out);
}

int nvmlDeviceGetNvLinkErrorCounter(device d, unsigned link, int counter, u64 *out) {
    int error = of_link(d, counter == 1 ? "nvlink_recoveries" : "nvlink_errors", link, out);
    if (counter > 1) *out = 0;
    return error;
}

int nvmlDeviceGetP2PStatus(device d, device peer, int capability, unsigned *out) {
    unsigned other = 0;
    int error = narrow(peer, "p2p_status", &other);
    if (!error) error = narrow(d, "p2p_status", out);
    *out |= other;
    return error;
}

struct field { unsigned id, scope; long long time, latency; unsigned type, error; u64 value; };

int nvmlDeviceGetFieldValues(device d, int count, struct field *fields) {
    for (struct field *field = fields; field < fields + count; field++) {
        char key[32];
        snprintf(key, sizeof key, "field_%u", field->id);
        field->type = 3; /* unsigned long long */
        field->error = of_link(d, key, field->scope, &field->value);
    }
    return OK;
}

struct fabric {
    unsigned version; unsigned char cluster[16]; unsigned status, clique; unsigned char state;
    unsigned mask; unsigned char health;
};

int nvmlDeviceGetGpuFabricInfoV(device d, struct fabric *out) {
    unsigned newest = 0, state = 0, health = 0, cluster = 0;
    int error = narrow(d, "fabric_version", &newest);
    if (error || out->version >> 24 > newest) return error ? error : BAD_VERSION;
    narrow(d, "fabric_state", &state);
    narrow(d, "fabric_status", &out->status);
    narrow(d, "fabric_clique", &out->clique);
    narrow(d, "fabric_mask", &out->mask);
    narrow(d, "fabric_health", &health);
    narrow(d, "fabric_cluster", &cluster);
    out->state = state;
    out->cluster[15] = cluster;
    if (out->version >> 24 >= 3) out->health = health;
    return OK;
}

struct process { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; };

int nvmlDeviceGetComputeRunningProcesses_v3(device d, unsigned *count, struct process *out) {
    unsigned pid = 0;
    int error = narrow(d, "pid", &pid);
    *count = pid != 0;
    if (error || !pid) return error;
    if (!out) return INSUFFICIENT_SIZE;
    out->pid = pid;
    return OK;
}

struct memory { u64 total, free, used; };

int nvmlDeviceGetMemoryInfo(device d, struct memory *out) {
    wide(d, "memory_total", &out->total);
    return wide(d, "memory_used", &out->used);
}
