/* A stand-in for libnvidia-ml.so.1, with the signatures of nvml.h. Card 0 is an Ampere with one MIG instance, card 1
 * a Pascal, and card 2 has fallen off the bus. Each lock and release is appended to the file that NVML_LOG names.
 * NVML_FAULT may be "hidden", "denied" or "mismatch". */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, UNINITIALIZED, INVALID, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, LOST = 15, MISMATCH = 18 };
typedef struct { const char *name, *uuid; unsigned bus, architecture; } Card;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { unsigned pid; unsigned long long bytes; unsigned gpu_instance, compute_instance; } Process;

static Card cards[] = {
    {"NVIDIA A30", "GPU-af7b61d8-21af-baea-6a19-42a1f9f7c3cb", 0xB3, 7},
    {"GeForce GTX 1080", "GPU-af7b9d00-0000-4000-8000-000000000000", 0x17, 4},
};
static Card instance = {"MIG 1g.6gb", "MIG-a65afc88-50b5-5ccf-b0a8-f93b3247ae9e", 0, 7};

static int has_fault(const char *name) { return getenv("NVML_FAULT") && !strcmp(getenv("NVML_FAULT"), name); }
static int is_pascal(Card *card) { return card->architecture < 5; }

static int list(const unsigned *rates, unsigned length, unsigned *count, unsigned *out) {
    unsigned room = *count;
    *count = length;
    if (room < length) return TOO_SMALL;
    memcpy(out, rates, length * sizeof *rates);
    return OK;
}

static int record(Card *card, const char *call, unsigned least, unsigned most) {
    if (is_pascal(card)) return NOT_SUPPORTED;
    if (has_fault("denied")) return NO_PERMISSION;
    FILE *log = fopen(getenv("NVML_LOG"), "a");
    fprintf(log, "%x %s %u %u\n", card->bus, call, least, most);
    return fclose(log);
}

int nvmlInitWithFlags(unsigned flags) { return has_fault("mismatch") ? MISMATCH : OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = has_fault("hidden") ? 0 : 3; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Card **card) { *card = cards + index; return index < 2 ? OK : LOST; }
int nvmlDeviceGetPciInfo_v3(Card *card, Pci *pci) { *pci = (Pci){.bus = card->bus}; return OK; }
int nvmlDeviceGetName(Card *card, char *text, unsigned room) { snprintf(text, room, "%s", card->name); return OK; }
int nvmlDeviceGetUUID(Card *card, char *text, unsigned room) { snprintf(text, room, "%s", card->uuid); return OK; }
int nvmlDeviceGetArchitecture(Card *card, unsigned *out) { *out = card->architecture; return OK; }
int nvmlDeviceGetMaxMigDeviceCount(Card *card, unsigned *count) { *count = is_pascal(card) ? 0 : 4; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Card *card, unsigned index, Card **out) {
    *out = &instance;
    return index == 2 ? OK : NOT_FOUND;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Card *card, unsigned *count, Process *out) {
    unsigned room = *count;
    *count = is_pascal(card) ? 0 : 2;
    if (room < *count) return TOO_SMALL;
    for (unsigned one = 0; one < *count; one++) out[one] = (Process){.pid = 4242 + one};
    return OK;
}
int nvmlDeviceGetSupportedMemoryClocks(Card *card, unsigned *count, unsigned *out) {
    return list((unsigned[]){9501, 5001, 405}, 3, count, out);
}
int nvmlDeviceGetSupportedGraphicsClocks(Card *card, unsigned memory, unsigned *count, unsigned *out) {
    return memory == 9501 ? list((unsigned[]){1440, 900, 600, 210}, 4, count, out) : NOT_FOUND;
}
int nvmlDeviceGetClockInfo(Card *card, int clock, unsigned *mhz) { *mhz = clock == 0 ? 900 : clock == 2 ? 5001 : 1; return OK; }
/* Only the earlier name, as in drivers before 535. */
int nvmlDeviceGetCurrentClocksThrottleReasons(Card *card, unsigned long long *reasons) {
    *reasons = is_pascal(card) ? 0x48 : 0x24;
    return OK;
}
int nvmlDeviceGetTotalEnergyConsumption(Card *card, unsigned long long *millijoules) {
    *millijoules = 5000000000000ULL;
    return is_pascal(card) ? NOT_SUPPORTED : OK;
}
int nvmlDeviceGetPowerUsage(Card *card, unsigned *milliwatts) { *milliwatts = 150000; return OK; }
int nvmlDeviceGetUtilizationRates(Card *card, unsigned *percents) { percents[0] = 97, percents[1] = 40; return OK; }
int nvmlDeviceSetGpuLockedClocks(Card *card, unsigned least, unsigned most) { return record(card, "gpu", least, most); }
int nvmlDeviceSetMemoryLockedClocks(Card *card, unsigned least, unsigned most) { return record(card, "mem", least, most); }
int nvmlDeviceResetGpuLockedClocks(Card *card) { return record(card, "reset-gpu", 0, 0); }
int nvmlDeviceResetMemoryLockedClocks(Card *card) { return record(card, "reset-mem", 0, 0); }
