// Stands between IREE and the Vulkan loader, to make the barrier between two launches cheaper.
//
// IREE asks that "any read or write" in the compute and transfer stages see the earlier writes.
// NVIDIA's driver takes that to cover every stage, and spends 3 µs more than when the accesses of
// those two are named. The two spellings mean the same. IREE has no option for it, and a callback
// into Python would cost the host as much as the device gains.

#ifndef __linux__
#error "Elsewhere the package is built without this library."
#endif

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

// The little that we need of vulkan_core.h, so that building takes no headers.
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

typedef void *Lookup(void *owner, const char *name);

// The loader's own entry points, which serve every device.
static Lookup *loader_device_lookup;
static void (*loader_barrier)(void *commands, const DependencyInfo *dependency);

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

static void *device_lookup(void *device, const char *name) {
  void *found = loader_device_lookup(device, name);
  return found && !strcmp(name, "vkCmdPipelineBarrier2") ? record_barrier : found;
}

// IREE finds every other function through this one.
void *vkGetInstanceProcAddr(void *instance, const char *name) {
  void *loader = dlopen("libvulkan.so.1", RTLD_NOW);
  if (!loader) return NULL;
  Lookup *instance_lookup = dlsym(loader, "vkGetInstanceProcAddr");
  void *found = instance_lookup(instance, name);
  if (!found || strcmp(name, "vkGetDeviceProcAddr")) return found;
  loader_device_lookup = found;
  loader_barrier = instance_lookup(instance, "vkCmdPipelineBarrier2");
  return device_lookup;
}
