/* A stand-in libnvidia-ml.so.1, which answers from the file that GPUPACK_NVML_STATE names.
 * Without that variable it reads NODE_STATE, in a folder that the chart's agent mounts from its node.
 *
 * It is compiled against NVIDIA's nvml.h, so its signatures, struct layouts and error codes are the real
 * ones. The file has a record a line, and is read again whenever it is replaced. A negative figure is one
 * that the device doesn't have.
 *
 *   device  UUID PARENT|- INSTANCE USABLE RESERVED USED UTILIZATION TEMP MEMORY_TEMP MILLIWATTS NAME
 *   process UUID LISTS PID BYTES UTILIZATION     LISTS: some of c(ompute), g(raphics), m(PS client)
 *   xid     UUID CODE INSTANCE
 *   fail    UUID|* FUNCTION|* RESULT             RESULT: an nvmlReturn_t, HANG or CRASH
 */
#include <limits.h>
#include <nvml.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#define NODE_STATE "/var/lib/kubelet/pod-resources/nvml/state"

enum { HANG = -1, CRASH = -2, MOST = 1024, TEXT = 96, MIG_POSITIONS = 14 };

struct device {
  char uuid[TEXT], parent[TEXT], name[TEXT];
  long long instance, usable, reserved, used, utilization, temperature, memory_temperature, milliwatts, mode;
};
struct process {
  char uuid[TEXT], lists[4];
  long long pid, bytes, utilization;
};
struct xid {
  char uuid[TEXT];
  long long code, instance;
};
struct failure {
  char uuid[TEXT], function[TEXT];
  int result;
};

static struct {
  struct device devices[MOST];
  struct process processes[MOST];
  struct xid xids[MOST];
  struct failure failures[MOST];
  int device_count, process_count, xid_count, failure_count;
} state;

/* A handle points at a UUID here, so that it outlives the state that it was taken from. */
static struct nvmlDevice_st {
  char uuid[TEXT];
  int registered;
} handles[MOST];
static int initialized, xids_delivered;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

#define EACH(kind, item, array) \
  for (struct kind *item = state.array; item < state.array + state.kind##_count; item++)
#define SAME(a, b) (strcmp(a, b) == 0)

static const char *state_path(void) { return getenv("GPUPACK_NVML_STATE") ?: NODE_STATE; }

static void load(void) {
  static struct stat loaded;
  struct stat now;
  const char *path = state_path();
  if (stat(path, &now) != 0) return;
  if (now.st_ino == loaded.st_ino && memcmp(&now.st_mtim, &loaded.st_mtim, sizeof now.st_mtim) == 0) return;
  FILE *file = fopen(path, "r");
  if (!file) return;
  loaded = now;
  state.device_count = state.process_count = state.xid_count = state.failure_count = 0;
  char line[512];
  for (int lines = 0; lines < MOST - 1 && fgets(line, sizeof line, file); lines++) {
    struct device *d = &state.devices[state.device_count];
    struct process *p = &state.processes[state.process_count];
    struct xid *x = &state.xids[state.xid_count];
    struct failure *f = &state.failures[state.failure_count];
    state.device_count +=
        12 == sscanf(line, "device %95s %95s %lld %lld %lld %lld %lld %lld %lld %lld %lld %95[^\n]",
                     d->uuid, d->parent, &d->instance, &d->usable, &d->reserved, &d->used, &d->utilization,
                     &d->temperature, &d->memory_temperature, &d->milliwatts, &d->mode, d->name);
    state.process_count += 5 == sscanf(line, "process %95s %3s %lld %lld %lld", p->uuid, p->lists, &p->pid,
                                       &p->bytes, &p->utilization);
    state.xid_count += 3 == sscanf(line, "xid %95s %lld %lld", x->uuid, &x->code, &x->instance);
    state.failure_count += 3 == sscanf(line, "fail %95s %95s %d", f->uuid, f->function, &f->result);
  }
  fclose(file);
}

/* The failure that the state plans for this call, if any. Called with the lock held. */
static nvmlReturn_t planned(const char *uuid, const char *function) {
  EACH(failure, f, failures) {
    if (!(SAME(f->uuid, "*") || SAME(f->uuid, uuid))) continue;
    if (!(SAME(f->function, "*") || SAME(f->function, function))) continue;
    if (f->result == CRASH) raise(SIGKILL);
    if (f->result != HANG) return f->result;
    pthread_mutex_unlock(&lock);
    for (;;) pause();
  }
  return NVML_SUCCESS;
}

static void unlock(pthread_mutex_t **held) { pthread_mutex_unlock(*held); }

#define CHECK(call) \
  do { \
    nvmlReturn_t result = (call); \
    if (result != NVML_SUCCESS) return result; \
  } while (0)
#define REQUIRE(condition, error) \
  do { \
    if (!(condition)) return NVML_ERROR_##error; \
  } while (0)
#define LOCKED \
  pthread_mutex_t *held __attribute__((cleanup(unlock))) = &lock; \
  pthread_mutex_lock(held); \
  load()
#define ON_SYSTEM \
  LOCKED; \
  REQUIRE(initialized, UNINITIALIZED); \
  CHECK(planned("*", __func__))
#define ON_DEVICE \
  ON_SYSTEM; \
  struct device *d = find(device->uuid); \
  REQUIRE(d, INVALID_ARGUMENT); \
  CHECK(planned(d->uuid, __func__))

static struct device *find(const char *uuid) {
  EACH(device, d, devices)
    if (SAME(d->uuid, uuid)) return d;
  return NULL;
}

static struct device *nth_child(const char *parent, unsigned n) {
  EACH(device, d, devices)
    if (SAME(d->parent, parent) && n-- == 0) return d;
  return NULL;
}

static int is_slice(const struct device *d) { return !SAME(d->parent, "-"); }
static int in_mig_mode(const struct device *d) { return is_slice(d) || nth_child(d->uuid, 0); }

static nvmlDevice_t handle_of(const char *uuid) {
  nvmlDevice_t handle = handles;
  while (handle < handles + MOST - 1 && handle->uuid[0] && !SAME(handle->uuid, uuid)) handle++;
  strcpy(handle->uuid, uuid);
  return handle;
}

static nvmlReturn_t text(char *out, unsigned length, const char *value) {
  REQUIRE(strlen(value) < length, INSUFFICIENT_SIZE);
  strcpy(out, value);
  return NVML_SUCCESS;
}

static nvmlReturn_t figure(unsigned *out, long long value) {
  REQUIRE(value >= 0, NOT_SUPPORTED);
  *out = value;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
  LOCKED;
  CHECK(planned("*", __func__));
  initialized++; /* NVML counts its users, and the device plugin has several */
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlShutdown(void) {
  ON_SYSTEM;
  initialized--;
  return NVML_SUCCESS;
}
const char *nvmlErrorString(nvmlReturn_t result) { return "Error from the stand-in"; }
nvmlReturn_t nvmlSystemGetDriverVersion(char *out, unsigned length) {
  ON_SYSTEM;
  return text(out, length, "580.00");
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
  ON_SYSTEM;
  for (*count = 0; nth_child("-", *count); ++*count) {
  }
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
  ON_SYSTEM;
  struct device *d = nth_child("-", index);
  REQUIRE(d, INVALID_ARGUMENT);
  CHECK(planned(d->uuid, __func__));
  *device = handle_of(d->uuid);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *out, unsigned length) {
  ON_DEVICE;
  return text(out, length, d->uuid);
}
nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *out, unsigned length) {
  ON_DEVICE;
  return text(out, length, d->name);
}
nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *out) {
  ON_DEVICE;
  return figure(out, d->milliwatts);
}
nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *out) {
  ON_DEVICE;
  return figure((unsigned *)out, d->mode);
}
nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *out) {
  ON_DEVICE;
  return figure(out, d->instance);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor, unsigned *out) {
  ON_DEVICE;
  return figure(out, d->temperature);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
  ON_DEVICE;
  REQUIRE(d->usable >= 0, NOT_SUPPORTED);
  *memory = (nvmlMemory_t){
      .total = d->usable + d->reserved, .free = d->usable - d->used, .used = d->used + d->reserved};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
  ON_DEVICE;
  REQUIRE(!in_mig_mode(d), NOT_SUPPORTED);
  rates->memory = 0;
  return figure(&rates->gpu, d->utilization);
}

static nvmlReturn_t list(const struct device *d, char which, unsigned *count, nvmlProcessInfo_t *out) {
  unsigned room = out ? *count : 0, instance = is_slice(d) ? d->instance : UINT_MAX;
  *count = 0;
  EACH(process, p, processes) {
    if (SAME(p->uuid, d->uuid) && strchr(p->lists, which) && ++*count <= room)
      *out++ = (nvmlProcessInfo_t){p->pid, p->bytes, instance, is_slice(d) ? 0 : UINT_MAX};
  }
  return *count <= room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

#define PROCESS_LIST(kind, which) \
  nvmlReturn_t nvmlDeviceGet##kind##RunningProcesses_v3(nvmlDevice_t device, unsigned *count, \
                                                        nvmlProcessInfo_t *out) { \
    ON_DEVICE; \
    return list(d, which, count, out); \
  }
PROCESS_LIST(Compute, 'c')
PROCESS_LIST(Graphics, 'g')
PROCESS_LIST(MPSCompute, 'm')

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *out,
                                             unsigned *count, unsigned long long since) {
  ON_DEVICE;
  REQUIRE(!in_mig_mode(d) && d->utilization >= 0, NOT_SUPPORTED);
  struct timeval now;
  gettimeofday(&now, NULL);
  unsigned room = out ? *count : 0;
  *count = 0;
  EACH(process, p, processes) {
    if (SAME(p->uuid, d->uuid) && p->utilization > 0 && ++*count <= room)
      *out++ =
          (nvmlProcessUtilizationSample_t){p->pid, now.tv_sec * 1000000ULL + now.tv_usec, p->utilization};
  }
  REQUIRE(*count, NOT_FOUND);
  return *count <= room ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
  ON_DEVICE;
  REQUIRE(in_mig_mode(d), NOT_SUPPORTED);
  *current = *pending = NVML_DEVICE_MIG_ENABLE;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
  ON_DEVICE;
  return figure(count, MIG_POSITIONS);
}

/* Slices sit at the odd positions, since real layouts have gaps. */
nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned position,
                                                 nvmlDevice_t *slice) {
  ON_DEVICE;
  struct device *found = position % 2 ? nth_child(d->uuid, position / 2) : NULL;
  REQUIRE(found, NOT_FOUND);
  *slice = handle_of(found->uuid);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
  ON_SYSTEM;
  xids_delivered = state.xid_count; /* what happened earlier is never heard of */
  *set = (nvmlEventSet_t)&xids_delivered;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
  ON_DEVICE;
  REQUIRE(!is_slice(d), INVALID_ARGUMENT);
  device->registered = (types & nvmlEventTypeXidCriticalError) != 0;
  return NVML_SUCCESS;
}

static nvmlReturn_t next_event(nvmlEventData_t *event, const char *function) {
  LOCKED;
  REQUIRE(initialized, UNINITIALIZED);
  CHECK(planned("*", function));
  while (xids_delivered < state.xid_count) {
    struct xid *x = &state.xids[xids_delivered++];
    *event =
        (nvmlEventData_t){handle_of(x->uuid), nvmlEventTypeXidCriticalError, x->code, x->instance, UINT_MAX};
    if (event->device->registered) return NVML_SUCCESS;
  }
  return NVML_ERROR_TIMEOUT;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *event, unsigned milliseconds) {
  nvmlReturn_t result = next_event(event, __func__);
  /* The device plugin calls this in a loop with no pause of its own. */
  if (result != NVML_SUCCESS) usleep(1000 * (milliseconds < 200 ? milliseconds : 200));
  return result;
}
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return NVML_SUCCESS; }

/* What NVIDIA's device plugin and container toolkit call besides. A missing symbol would kill them. */

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version) {
  ON_SYSTEM;
  *version = 13000;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
  ON_SYSTEM;
  REQUIRE(find(uuid), NOT_FOUND);
  CHECK(planned(uuid, __func__));
  *device = handle_of(uuid);
  return NVML_SUCCESS;
}

static int cards_in(const struct device *first, const struct device *end) {
  int count = 0;
  for (; first < end; first++) count += !is_slice(first);
  return count;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
  ON_DEVICE;
  return figure(index, cards_in(state.devices, d));
}

/* The N of /dev/nvidiaN. It counts from the last card, so that taking it for the index shows. */
nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
  ON_DEVICE;
  return figure(minor, cards_in(d + 1, state.devices + state.device_count));
}

/* NVIDIA's DRA driver calls these four. */
nvmlReturn_t nvmlDeviceGetBrand(nvmlDevice_t device, nvmlBrandType_t *brand) {
  ON_DEVICE;
  *brand = NVML_BRAND_NVIDIA;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfo(nvmlDevice_t device, unsigned profile,
                                                 nvmlGpuInstanceProfileInfo_t *info) {
  return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetNumaNodeId(nvmlDevice_t device, unsigned *node) { return NVML_ERROR_NOT_SUPPORTED; }

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version) { return nvmlSystemGetCudaDriverVersion(version); }

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
  ON_DEVICE;
  *pci = (nvmlPciInfo_t){.domain = 0xfff0, .bus = cards_in(state.devices, d)};
  snprintf(pci->busId, sizeof pci->busId, "%08X:%02X:00.0", pci->domain, pci->bus);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
  ON_DEVICE;
  *major = 8, *minor = 9;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t device, nvmlDeviceArchitecture_t *architecture) {
  ON_DEVICE;
  return figure(architecture, NVML_DEVICE_ARCH_ADA);
}
nvmlReturn_t nvmlDeviceIsMigDeviceHandle(nvmlDevice_t device, unsigned *answer) {
  ON_DEVICE;
  return figure(answer, is_slice(d));
}
nvmlReturn_t nvmlDeviceGetSupportedEventTypes(nvmlDevice_t device, unsigned long long *types) {
  ON_DEVICE;
  *types = nvmlEventTypeXidCriticalError;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetTopologyCommonAncestor(nvmlDevice_t device, nvmlDevice_t other,
                                                 nvmlGpuTopologyLevel_t *level) {
  ON_DEVICE;
  *level = NVML_TOPOLOGY_SYSTEM;
  return NVML_SUCCESS;
}
nvmlReturn_t nvmlDeviceGetNvLinkState(nvmlDevice_t device, unsigned link, nvmlEnableState_t *active) {
  return NVML_ERROR_NOT_SUPPORTED;
}

#ifdef MEMORY_LIMITS

/* Driver 615 added these, after the header. Limits are lines of STATE.limits: UUID SOFT HARD CGROUP. */
struct limits {
  const char *cgroup;
  unsigned long long soft, hard;
};

static FILE *open_limits(const char *mode) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s.limits", state_path());
  return fopen(path, mode);
}

nvmlReturn_t nvmlDeviceSetMemoryLimits_v1(nvmlDevice_t device, struct limits *limits) {
  ON_DEVICE;
  REQUIRE(!in_mig_mode(d), NOT_SUPPORTED);
  REQUIRE(limits->soft <= limits->hard && limits->hard <= d->usable, INVALID_ARGUMENT);
  FILE *file = open_limits("a");
  REQUIRE(file, OPERATING_SYSTEM);
  fprintf(file, "%s %llu %llu %s\n", d->uuid, limits->soft, limits->hard, limits->cgroup);
  fclose(file);
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryLimits_v1(nvmlDevice_t device, struct limits *limits) {
  ON_DEVICE;
  FILE *file = open_limits("r");
  REQUIRE(file, NOT_FOUND);
  nvmlReturn_t result = NVML_ERROR_NOT_FOUND;
  char uuid[TEXT], cgroup[1024];
  unsigned long long soft, hard;
  while (fscanf(file, "%95s %llu %llu %1023s", uuid, &soft, &hard, cgroup) == 4) {
    if (SAME(uuid, d->uuid) && SAME(cgroup, limits->cgroup))
      limits->soft = soft, limits->hard = hard, result = NVML_SUCCESS;
  }
  fclose(file);
  return result;
}

#endif

#ifndef OLD_DRIVER

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *reading) {
  ON_DEVICE;
  REQUIRE(reading->version == nvmlTemperature_v1, ARGUMENT_VERSION_MISMATCH);
  return figure((unsigned *)&reading->temperature, d->temperature);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  ON_DEVICE;
  REQUIRE(memory->version == nvmlMemory_v2, ARGUMENT_VERSION_MISMATCH);
  REQUIRE(d->usable >= 0, NOT_SUPPORTED);
  *memory =
      (nvmlMemory_v2_t){nvmlMemory_v2, d->usable + d->reserved, d->reserved, d->usable - d->used, d->used};
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
  ON_DEVICE;
  for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    field->nvmlReturn =
        figure(&field->value.uiVal, field->fieldId == NVML_FI_DEV_MEMORY_TEMP ? d->memory_temperature : -1);
  }
  return NVML_SUCCESS;
}

#endif
