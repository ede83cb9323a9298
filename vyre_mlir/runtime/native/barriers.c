// Stands between IREE and the Vulkan loader, and rewrites four calls that turn out badly. IREE
// has no option for any, and a callback into Python would cost the host as much as it saves.
//
// Barriers. IREE asks that "any read or write" in the compute and transfer stages see the earlier
// writes. NVIDIA's driver takes that to cover every stage, and spends 3 µs more than when the
// accesses of those two stages are named. The two spellings mean the same.
//
// Waits. Each of IREE's completion threads waits, with no time limit, for either of two semaphores.
// Lavapipe implements such a wait as a busy loop, so an idle device would occupy two cores.
//
// Memory. IREE prefers device memory that the host can see, whatever a buffer asks for. Without
// resizable BAR that is a window of some 256 MiB, and no array could lie outside it.
//
// Features. IREE never enables 64-bit atomics, without which a shader may not use them.

#ifndef __linux__
#error "Elsewhere the package is built without this library."
#endif

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

// The little that we need of vulkan_core.h, so that building takes no headers.
enum { TIMED_OUT = 2, WAIT_FOR_ANY = 1 };
enum { STAGE_COMPUTE = 0x800, STAGE_TRANSFER = 0x1000 };
enum {
  UNIFORM_READ = 0x8,
  SHADER_READ = 0x20,
  SHADER_WRITE = 0x40,
  TRANSFER_READ = 0x800,
  TRANSFER_WRITE = 0x1000,
  ANY_READ = 0x8000,
  ANY_WRITE = 0x10000,
};

typedef struct {
  uint32_t type;
  const void *next;
  uint64_t source_stages, source_accesses, target_stages, target_accesses;
} MemoryBarrier2;

typedef struct {
  uint32_t type;
  const void *next;
  uint32_t flags, memory_count;
  const MemoryBarrier2 *memory;
  uint32_t buffer_count;
  const void *buffers;
  uint32_t image_count;
  const void *images;
} DependencyInfo;

typedef struct {
  uint32_t type;
  const void *next;
  uint32_t flags, count;
  const uint64_t *semaphores, *values;
} SemaphoreWaitInfo;

enum { DEVICE_LOCAL = 1, HOST_VISIBLE = 2, HOST_COHERENT = 4 };

typedef struct {
  uint32_t type;
  void *next;
  uint32_t type_count;
  struct {
    uint32_t flags, heap;
  } types[32];
  uint32_t heap_count;
  struct {
    uint64_t size;
    uint32_t flags;
  } heaps[16];
} MemoryProperties2;

enum { FEATURES_1_2 = 51, FEATURES_2 = 1000059000, ATOMIC_FEATURES = 1000180000 };
enum { BUFFER_ATOMICS_IN_1_2 = 5, SHARED_ATOMICS_IN_1_2 = 6 };
// Any structure in a chain. One that holds features has a flag for each after its header.
typedef struct Link {
  uint32_t type;
  struct Link *next;
  uint32_t flags[55];
} Link;

enum { POLL_NANOSECONDS = 20 * 1000 * 1000 };

// The runtime sets this before it opens a GPU. Such a driver sleeps by itself, so its waits are
// left alone.
int opening_a_gpu;

typedef void *Lookup(void *owner, const char *name);

// The loader's own entry points, which serve every device.
static Lookup *loader_device_lookup;
static void (*loader_barrier)(void *commands, const DependencyInfo *dependency);
static int32_t (*loader_wait)(void *device, const SemaphoreWaitInfo *wait, uint64_t nanoseconds);
static void (*loader_memory)(void *physical_device, MemoryProperties2 *memory);
static void (*loader_features)(void *physical_device, Link *features);
static int32_t (*loader_create)(void *physical_device, Link *request, void *allocator, void *made);

static void record_barrier(void *commands, const DependencyInfo *given) {
  DependencyInfo dependency = *given;
  MemoryBarrier2 named;
  if (given->memory_count == 1 &&
      given->memory->target_stages == (STAGE_COMPUTE | STAGE_TRANSFER) &&
      given->memory->target_accesses == (ANY_READ | ANY_WRITE)) {
    named = *given->memory;
    named.target_accesses =
        UNIFORM_READ | SHADER_READ | SHADER_WRITE | TRANSFER_READ | TRANSFER_WRITE;
    dependency.memory = &named;
  }
  loader_barrier(commands, &dependency);
}

// Sleeps on the first semaphore and polls the others. IREE's first semaphore counts finished
// submissions, so their completion is seen at once. The second signals only the device's
// destruction, since the runtime never defers a submission.
static int32_t wait_for_semaphores(void *device, const SemaphoreWaitInfo *given, uint64_t limit) {
  if (given->count < 2 || !(given->flags & WAIT_FOR_ANY) || limit != UINT64_MAX) {
    return loader_wait(device, given, limit);
  }
  SemaphoreWaitInfo first = *given;
  first.count = 1;
  int32_t result;
  do {
    result = loader_wait(device, &first, POLL_NANOSECONDS);
    if (result == TIMED_OUT) result = loader_wait(device, given, 0);
  } while (result == TIMED_OUT);
  return result;
}

// The size of the largest heap that has a type with exactly the `wanted` ones of the `known` flags.
static uint64_t largest_heap(const MemoryProperties2 *memory, uint32_t known, uint32_t wanted) {
  uint64_t largest = 0;
  for (uint32_t i = 0; i < memory->type_count; i++) {
    uint64_t size = memory->heaps[memory->types[i].heap].size;
    if ((memory->types[i].flags & known) == wanted && size > largest) largest = size;
  }
  return largest;
}

// Makes each window on the device's memory that is smaller than the rest look like the host's
// memory, so that IREE picks it for no array. Where the host has coherent memory of its own, the
// window is hidden altogether, because the host reads it slowly.
static void describe_memory(void *physical_device, MemoryProperties2 *memory) {
  loader_memory(physical_device, memory);
  const uint32_t window = DEVICE_LOCAL | HOST_VISIBLE;
  uint64_t main_heap = largest_heap(memory, window, DEVICE_LOCAL);
  int is_spare = largest_heap(memory, DEVICE_LOCAL | HOST_COHERENT, HOST_COHERENT) > 0;
  for (uint32_t i = 0; i < memory->type_count; i++) {
    uint32_t *flags = &memory->types[i].flags;
    if ((*flags & window) == window && memory->heaps[memory->types[i].heap].size < main_heap) {
      *flags = is_spare ? 0 : *flags & ~DEVICE_LOCAL;
    }
  }
}

// Asks for the 64-bit atomics that the device has. IREE's request always has the features of
// Vulkan 1.2, which is where these belong.
static int32_t create_device(void *physical_device, Link *request, void *allocator, void *made) {
  Link atomics = {.type = ATOMIC_FEATURES}, offered = {.type = FEATURES_2, .next = &atomics};
  loader_features(physical_device, &offered);
  for (Link *link = request->next; link; link = link->next) {
    if (link->type == FEATURES_1_2) {
      link->flags[BUFFER_ATOMICS_IN_1_2] = atomics.flags[0];
      link->flags[SHARED_ATOMICS_IN_1_2] = atomics.flags[1];
    }
  }
  return loader_create(physical_device, request, allocator, made);
}

static void *device_lookup(void *device, const char *name) {
  void *found = loader_device_lookup(device, name);
  if (found && !strcmp(name, "vkCmdPipelineBarrier2")) return record_barrier;
  if (found && !opening_a_gpu && !strcmp(name, "vkWaitSemaphores")) return wait_for_semaphores;
  return found;
}

// IREE finds every other function through this one.
void *vkGetInstanceProcAddr(void *instance, const char *name) {
  void *loader = dlopen("libvulkan.so.1", RTLD_NOW);
  if (!loader) return NULL;
  Lookup *instance_lookup = dlsym(loader, "vkGetInstanceProcAddr");
  void *found = instance_lookup(instance, name);
  if (found && !strcmp(name, "vkGetPhysicalDeviceMemoryProperties2")) {
    loader_memory = found;
    return describe_memory;
  }
  if (found && !strcmp(name, "vkCreateDevice")) {
    loader_create = found;
    loader_features = instance_lookup(instance, "vkGetPhysicalDeviceFeatures2");
    return create_device;
  }
  if (!found || strcmp(name, "vkGetDeviceProcAddr")) return found;
  loader_device_lookup = found;
  loader_barrier = instance_lookup(instance, "vkCmdPipelineBarrier2");
  loader_wait = instance_lookup(instance, "vkWaitSemaphores");
  return device_lookup;
}
