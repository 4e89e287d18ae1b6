/* A stand-in for libcuda.so.1, with the signatures of cuda.h. Two devices are visible, and ACTIVE has a bit for each
 * that has a context. Like CUDA, it answers nothing before cuInit. */
#include <stdlib.h>
#include <string.h>

enum { OK, NOT_INITIALIZED = 3 };
int started;

int cuInit(unsigned flags) { started = 1; return OK; }
int cuDeviceGetCount(int *count) { *count = 2; return started ? OK : NOT_INITIALIZED; }
int cuDeviceGet(int *device, int index) { *device = index; return OK; }
/* As under CUDA_VISIBLE_DEVICES=2,0 on a machine whose cards' UUIDs begin with 01, 02 and 03. */
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, device ? 1 : 3, 16); return OK; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
    *active = atoi(getenv("ACTIVE")) >> device & 1;
    return OK;
}
