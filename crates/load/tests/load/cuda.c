// A stand-in for libcuda.so.1, with host memory for GPU memory and the kernels of kernels.ptx in C.
//
//     cc -O2 -shared -fPIC cuda.c -ldl -lm -lpthread -o libcuda.so.1
//
// It has two healthy GPUs, at 0000:3b:00.0 and 0000:3c:00.0. Its clock is made up, so that they measure 50000 Gflop/s,
// 2000 GB/s in memory, 50 GB/s from the host and 40 GB/s to it.
//
// cuInit reads `cuda.conf` beside the library, if there is one. A line is `GPU SETTING VALUE [SKIP]`. GPU is a number
// from 0, or `*`. The setting is passed over the first SKIP times that it is consulted for that GPU.
//
//     gpus N           The number of GPUs, up to 8. With `*`.
//     FUNCTION CODE    That function returns this error, as in `1 cuEventSynchronize 214` (ECC),
//                      `* cuModuleLoadData 221` (no compiler) or `0 cuMemAlloc_v2 2` (out of memory).
//     flip 1           A bit flips after `fill` writes a chunk.
//     alias 1          The second word of a chunk reads as the first.
//     miscompute 1     One thread's result is wrong.
//     corrupt 1        A bit flips on the way to pinned memory.
//     idle 1           Kernels do nothing.
//     slow N           Everything takes N times as long on the clock.
//     used N           N percent of the memory is in use.
//     hang 1           A launch never returns.
//     rendezvous 1     `compute` waits until every GPU has reached it. With `*`.
//     find_compiler 1  Loading PTX needs libnvidia-ptxjitcompiler.so.1 to be loaded already.
//
// `cuda.held` beside the library holds the number of contexts and allocations not yet freed. A call that breaks the
// driver's rules, or the test's, aborts the process.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_GPUS = 8, MAX_RULES = 32, MAX_BLOCKS = 16, MEMORY = 1 << 20, MULTIPROCESSORS = 2 };
enum kernel { FILL = 1, VERIFY, COMPUTE };

struct block { char *start; size_t bytes; };

// Also the context's handle and the module's.
static struct gpu {
    int open, computed, events_made;
    const char *ptx;
    struct block blocks[MAX_BLOCKS], pinned;
    double seconds, events[2];
    uint64_t solved_steps;
    uint32_t solved[32];
} gpus[MAX_GPUS];

static struct rule { char gpu[8], setting[40]; int value, skip, seen[MAX_GPUS]; } rules[MAX_RULES];
static int rule_count, gpu_count;
static atomic_int pinning, computing;
static _Thread_local struct gpu *current;

#define REQUIRE(condition) \
    do { if (!(condition)) { fprintf(stderr, "cuda.c: %s requires %s\n", __func__, #condition); abort(); } } while (0)
#define MAY_FAIL(gpu) \
    do { int code = setting(gpu, __func__, 0); if (code) return code; } while (0)
#define IN_CONTEXT() \
    do { REQUIRE(current && current->open); MAY_FAIL(current); } while (0)

static int setting(struct gpu *gpu, const char *name, int otherwise) {
    int index = gpu - gpus;
    for (struct rule *rule = rules; rule < rules + rule_count; rule++) {
        int applies = !strcmp(rule->setting, name) && (rule->gpu[0] == '*' || atoi(rule->gpu) == index);
        if (applies && rule->seen[index]++ >= rule->skip) return rule->value;
    }
    return otherwise;
}

static FILE *open_beside(const char *name, const char *mode) {
    Dl_info self;
    char path[4096];
    REQUIRE(dladdr(gpus, &self));
    const char *slash = strrchr(self.dli_fname, '/');
    snprintf(path, sizeof path, "%.*s%s", slash ? (int)(slash + 1 - self.dli_fname) : 0, self.dli_fname, name);
    return fopen(path, mode);
}

static void hold(int change) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int held;
    pthread_mutex_lock(&lock);
    held += change;
    FILE *file = open_beside("cuda.held", "w");
    if (file) fprintf(file, "%d", held), fclose(file);
    pthread_mutex_unlock(&lock);
}

static void spend(double amount, double giga_per_second) {
    current->seconds += amount / giga_per_second / 1e9 * setting(current, "slow", 1);
}

// The range must lie within one allocation of the current GPU.
static void *on_gpu(uint64_t address, size_t bytes) {
    char *start = (char *)address;
    struct block *block = current->blocks, *end = block + MAX_BLOCKS;
    while (block < end && !(block->start && start >= block->start && start + bytes <= block->start + block->bytes))
        block++;
    REQUIRE(block < end);
    return start;
}

static size_t free_memory(void) {
    size_t taken = (size_t)MEMORY * setting(current, "used", 0) / 100;
    for (int i = 0; i < MAX_BLOCKS; i++) taken += current->blocks[i].bytes;
    return taken < MEMORY ? MEMORY - taken : 0;
}

int cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    char line[128];
    FILE *file = open_beside("cuda.conf", "r");
    for (rule_count = 0; file && rule_count < MAX_RULES && fgets(line, sizeof line, file);) {
        struct rule rule = {0};
        if (sscanf(line, "%7s %39s %d %d", rule.gpu, rule.setting, &rule.value, &rule.skip) >= 3)
            rules[rule_count++] = rule;
    }
    if (file) fclose(file);
    gpu_count = setting(gpus, "gpus", 2);
    REQUIRE(gpu_count <= MAX_GPUS);
    hold(0);
    MAY_FAIL(gpus);
    return 0;
}

int cuGetErrorName(int code, const char **name) {
    *name = code == 2     ? "CUDA_ERROR_OUT_OF_MEMORY"
            : code == 214 ? "CUDA_ERROR_ECC_UNCORRECTABLE"
            : code == 221 ? "CUDA_ERROR_JIT_COMPILER_NOT_FOUND"
                          : NULL;
    return !*name;
}

int cuDeviceGetCount(int *count) {
    MAY_FAIL(gpus);
    *count = gpu_count;
    return 0;
}

int cuDeviceGet(int *device, int ordinal) {
    REQUIRE(ordinal >= 0 && ordinal < gpu_count);
    MAY_FAIL(gpus + ordinal);
    *device = ordinal;
    return 0;
}

int cuDeviceGetName(char *name, int length, int device) {
    MAY_FAIL(gpus + device);
    snprintf(name, length, "NVIDIA H100 80GB HBM3");
    return 0;
}

// Every other GPU has the eight digits that NVML gives a domain.
int cuDeviceGetPCIBusId(char *address, int length, int device) {
    MAY_FAIL(gpus + device);
    snprintf(address, length, "%0*X:%02X:00.0", device % 2 ? 8 : 4, 0, 0x3b + device);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    REQUIRE(attribute == 16);
    MAY_FAIL(gpus + device);
    *value = MULTIPROCESSORS;
    return 0;
}

int cuCtxCreate_v2(struct gpu **context, unsigned flags, int device) {
    REQUIRE(flags == 0 && !gpus[device].open);
    MAY_FAIL(gpus + device);
    gpus[device] = (struct gpu){.open = 1};
    *context = current = gpus + device;
    hold(1);
    return 0;
}

int cuCtxSetCurrent(struct gpu *context) {
    MAY_FAIL(context);
    current = context;
    return 0;
}

// Unlike the driver's, it leaves allocations, so that one that was forgotten shows.
int cuCtxDestroy_v2(struct gpu *context) {
    REQUIRE(context->open);
    context->open = 0;
    hold(-1);
    return 0;
}

int cuModuleLoadData(struct gpu **module, const char *ptx) {
    IN_CONTEXT();
    if (setting(current, "find_compiler", 0) && !dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_LAZY | RTLD_NOLOAD))
        return 221;
    current->ptx = ptx;
    *module = current;
    return 0;
}

int cuModuleGetFunction(uintptr_t *function, struct gpu *module, const char *name) {
    IN_CONTEXT();
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *function = !strcmp(name, "fill") ? FILL : !strcmp(name, "verify") ? VERIFY : COMPUTE;
    REQUIRE(module == current && strstr(module->ptx, entry));
    return 0;
}

int cuMemGetInfo_v2(size_t *available, size_t *total) {
    IN_CONTEXT();
    *available = free_memory();
    *total = MEMORY;
    return 0;
}

int cuMemAlloc_v2(uint64_t *address, size_t bytes) {
    IN_CONTEXT();
    if (bytes > free_memory()) return 2;
    struct block *block = current->blocks;
    while (block < current->blocks + MAX_BLOCKS && block->start) block++;
    REQUIRE(bytes > 0 && block < current->blocks + MAX_BLOCKS);
    // The driver does not promise zeros.
    *block = (struct block){memset(malloc(bytes), 0xcd, bytes), bytes};
    *address = (uint64_t)block->start;
    hold(1);
    return 0;
}

int cuMemFree_v2(uint64_t address) {
    REQUIRE(current && current->open);
    struct block *block = current->blocks;
    while (block < current->blocks + MAX_BLOCKS && block->start != (char *)address) block++;
    REQUIRE(address && block < current->blocks + MAX_BLOCKS);
    free(block->start);
    *block = (struct block){0};
    hold(-1);
    return 0;
}

int cuMemAllocHost_v2(void **start, size_t bytes) {
    IN_CONTEXT();
    int other_gpus_copying = pinning++;
    REQUIRE(other_gpus_copying == 0);
    current->pinned = (struct block){*start = malloc(bytes), bytes};
    hold(1);
    return 0;
}

int cuMemFreeHost(void *start) {
    REQUIRE(current && current->open && start == current->pinned.start);
    free(start);
    current->pinned = (struct block){0};
    pinning--;
    hold(-1);
    return 0;
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t bytes) {
    IN_CONTEXT();
    memcpy(on_gpu(to, bytes), from, bytes);
    spend(bytes, from == current->pinned.start ? 50 : 5);
    return 0;
}

int cuMemcpyDtoH_v2(char *to, uint64_t from, size_t bytes) {
    IN_CONTEXT();
    memcpy(to, on_gpu(from, bytes), bytes);
    if (to == current->pinned.start && setting(current, "corrupt", 0)) to[bytes - 1] ^= 1;
    spend(bytes, to == current->pinned.start ? 40 : 4);
    return 0;
}

int cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t bytes) {
    IN_CONTEXT();
    memcpy(on_gpu(to, bytes), on_gpu(from, bytes), bytes);
    spend(2.0 * bytes, 2000);
    return 0;
}

static void fill(uint64_t start, uint64_t bytes, uint64_t factor, uint64_t mask) {
    uint64_t *words = on_gpu(start, bytes);
    for (uint64_t i = 0; i < bytes / 8; i++) words[i] = (start + 8 * i) * factor ^ mask;
    if (setting(current, "flip", 0)) words[bytes / 8 - 1] ^= 1;
    if (setting(current, "alias", 0)) words[1] = words[0];
}

static void verify(uint64_t start, uint64_t bytes, uint64_t factor, uint64_t mask, uint64_t *tally) {
    uint64_t *words = on_gpu(start, bytes);
    for (uint64_t i = 0; i < bytes / 8; i++) *tally += words[i] == ((start + 8 * i) * factor ^ mask);
}

static uint32_t solve(uint32_t problem, uint64_t steps) {
    union { uint32_t bits; float value; } c[8], x[8];
    uint32_t sum = 0;
    for (int i = 0; i < 8; i++) x[i].bits = c[i].bits = 0xbff9999a + 8192 * problem + 1024 * i;
    while (steps--)
        for (int i = 0; i < 8; i++) x[i].value = fmaf(x[i].value, x[i].value, c[i].value);
    for (int i = 0; i < 8; i++) sum += x[i].bits;
    return sum;
}

static void compute(unsigned blocks, unsigned threads, uint64_t steps, const uint32_t *answers, uint64_t *tally) {
    if (!current->computed++) computing++;
    for (int waits = 0; setting(current, "rendezvous", 0) && computing < gpu_count; waits++) {
        REQUIRE(waits < 60000);
        usleep(1000);
    }
    if (current->solved_steps != steps)
        for (int problem = 0; problem < 32; problem++) current->solved[problem] = solve(problem, steps);
    current->solved_steps = steps;

    uint32_t error = setting(current, "miscompute", 0);
    for (unsigned block = 0; block < blocks; block++)
        for (unsigned thread = 0; thread < threads; thread++, error = 0) {
            unsigned problem = (thread + block) % 32;
            *tally += (current->solved[problem] ^ error) == answers[problem];
        }
    spend(2.0 * 8 * steps * blocks * threads, 50000);
    // So that a long test does not keep a core busy.
    usleep(1000);
}

int cuLaunchKernel(uintptr_t function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared, void *stream, uint64_t **args, void **extra) {
    IN_CONTEXT();
    REQUIRE(blocks > 0 && threads > 0 && threads <= 1024 && grid_y * grid_z * block_y * block_z == 1);
    REQUIRE(!shared && !stream && !extra);
    while (setting(current, "hang", 0)) pause();
    if (setting(current, "idle", 0)) return 0;
    if (function == FILL) fill(*args[0], *args[1], *args[2], *args[3]);
    if (function == VERIFY) verify(*args[0], *args[1], *args[2], *args[3], on_gpu(*args[4], 8));
    if (function == COMPUTE) compute(blocks, threads, *args[0], on_gpu(*args[1], 32 * 4), on_gpu(*args[2], 8));
    return 0;
}

int cuEventCreate(double **event, unsigned flags) {
    IN_CONTEXT();
    REQUIRE(flags == 1 && current->events_made < 2);
    *event = current->events + current->events_made++;
    return 0;
}

int cuEventRecord(double *event, void *stream) {
    IN_CONTEXT();
    REQUIRE(!stream && (event == current->events || event == current->events + 1));
    *event = current->seconds;
    return 0;
}

int cuEventSynchronize(double *event) {
    IN_CONTEXT();
    REQUIRE(event);
    return 0;
}

int cuEventElapsedTime(float *milliseconds, double *start, double *end) {
    IN_CONTEXT();
    *milliseconds = (*end - *start) * 1e3;
    return 0;
}
