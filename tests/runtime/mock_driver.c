// A Vulkan driver that passes its work to a real software driver, but poses as another device.
//
//   MOCK_REAL     the real driver's library
//   MOCK_KIND     a VkPhysicalDeviceType
//   MOCK_HEAPS    the size of each heap in MiB, such as "512 2048"
//   MOCK_TYPES    each memory type as flags:heap, such as "1:0 6:1"
//   MOCK_NAME     the driver's name, if it is not that of the real one
//
// A heap refuses more than it holds. Memory that is not coherent is mapped as a separate copy,
// which meets the device's only in a flush or an invalidation.

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

// Tests read and write these through ctypes.
atomic_int open_devices;
atomic_int next_submission_hangs;  // The watchdog then resets the device.
atomic_int loss_is_silent;  // Waits on a lost device succeed, and its counters read all ones.

// Each function that the mock replaces. The real one is `real_` and the name, and ours is `mock_`.
#define REPLACED(X)                                                                          \
  X(GetDeviceProcAddr) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceMemoryProperties2) \
  X(CreateDevice) X(DestroyDevice) X(GetBufferMemoryRequirements) X(AllocateMemory)          \
  X(FreeMemory) X(MapMemory) X(FlushMappedMemoryRanges) X(InvalidateMappedMemoryRanges)      \
  X(QueueSubmit2) X(WaitSemaphores) X(GetSemaphoreCounterValue)                              \
  X(GetPhysicalDeviceMemoryProperties)

#define DECLARE(name) static PFN_vk##name real_##name;
REPLACED(DECLARE)

static VkPhysicalDeviceMemoryProperties layout;

__attribute__((constructor)) static void read_layout(void) {
  unsigned size, flags, heap;
  int length;
  for (char *text = getenv("MOCK_HEAPS"); sscanf(text, "%u%n", &size, &length) > 0; text += length) {
    layout.memoryHeaps[layout.memoryHeapCount++].size = (VkDeviceSize)size << 20;
  }
  char *text = getenv("MOCK_TYPES");
  for (; sscanf(text, "%u:%u%n", &flags, &heap, &length) > 0; text += length) {
    layout.memoryTypes[layout.memoryTypeCount++] = (VkMemoryType){flags, heap};
    if (flags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT) {
      layout.memoryHeaps[heap].flags = VK_MEMORY_HEAP_DEVICE_LOCAL_BIT;
    }
  }
}

// The device

static void mock_GetPhysicalDeviceProperties2(VkPhysicalDevice gpu,
                                              VkPhysicalDeviceProperties2 *properties) {
  real_GetPhysicalDeviceProperties2(gpu, properties);
  properties->properties.deviceType = atoi(getenv("MOCK_KIND"));
  const char *name = getenv("MOCK_NAME");
  for (VkBaseOutStructure *part = properties->pNext; name && part; part = part->pNext) {
    if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES) {
      strcpy(((VkPhysicalDeviceVulkan12Properties *)part)->driverName, name);
    } else if (part->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES) {
      strcpy(((VkPhysicalDeviceDriverProperties *)part)->driverName, name);
    }
  }
}

static VkResult mock_CreateDevice(VkPhysicalDevice gpu, const VkDeviceCreateInfo *request,
                                  const VkAllocationCallbacks *callbacks, VkDevice *device) {
  open_devices++;
  return real_CreateDevice(gpu, request, callbacks, device);
}

static void mock_DestroyDevice(VkDevice device, const VkAllocationCallbacks *callbacks) {
  open_devices--;
  real_DestroyDevice(device, callbacks);
}

// Like NVIDIA's driver, the mock does not survive an exit with a device that is still open.
__attribute__((destructor)) static void check_closed(void) {
  if (open_devices) abort();
}

// Memory

typedef struct {
  VkDeviceMemory handle;
  VkDeviceSize size;
  VkMemoryType type;
  char *on_device, *on_host;  // These are set only for a mapping that is not coherent.
} Allocation;

enum { MOST_ALLOCATIONS = 4096 };
static Allocation allocations[MOST_ALLOCATIONS];
static VkDeviceSize used[VK_MAX_MEMORY_HEAPS];
static pthread_mutex_t memory_lock = PTHREAD_MUTEX_INITIALIZER;

static Allocation *find(VkDeviceMemory handle) {
  for (int i = 0; i < MOST_ALLOCATIONS; i++) {
    if (allocations[i].handle == handle) return &allocations[i];
  }
  abort();
}

static void mock_GetPhysicalDeviceMemoryProperties(VkPhysicalDevice gpu,
                                                   VkPhysicalDeviceMemoryProperties *memory) {
  *memory = layout;
}

static void mock_GetPhysicalDeviceMemoryProperties2(VkPhysicalDevice gpu,
                                                    VkPhysicalDeviceMemoryProperties2 *memory) {
  memory->memoryProperties = layout;
}

static void mock_GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                             VkMemoryRequirements *needs) {
  real_GetBufferMemoryRequirements(device, buffer, needs);
  needs->memoryTypeBits = (1u << layout.memoryTypeCount) - 1;
}

static VkResult mock_AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *given,
                                    const VkAllocationCallbacks *callbacks, VkDeviceMemory *handle) {
  VkMemoryType type = layout.memoryTypes[given->memoryTypeIndex];
  VkMemoryAllocateInfo request = *given;
  request.memoryTypeIndex = 0;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  pthread_mutex_lock(&memory_lock);
  if (used[type.heapIndex] + request.allocationSize <= layout.memoryHeaps[type.heapIndex].size) {
    result = real_AllocateMemory(device, &request, callbacks, handle);
  }
  if (result == VK_SUCCESS) {
    *find(VK_NULL_HANDLE) = (Allocation){*handle, request.allocationSize, type};
    used[type.heapIndex] += request.allocationSize;
  }
  pthread_mutex_unlock(&memory_lock);
  return result;
}

static void mock_FreeMemory(VkDevice device, VkDeviceMemory handle,
                            const VkAllocationCallbacks *callbacks) {
  pthread_mutex_lock(&memory_lock);
  Allocation *allocation = find(handle);
  used[allocation->type.heapIndex] -= allocation->size;
  free(allocation->on_host);
  *allocation = (Allocation){0};
  pthread_mutex_unlock(&memory_lock);
  real_FreeMemory(device, handle, callbacks);
}

static VkResult mock_MapMemory(VkDevice device, VkDeviceMemory handle, VkDeviceSize offset,
                               VkDeviceSize size, VkMemoryMapFlags flags, void **address) {
  Allocation *allocation = find(handle);
  VkMemoryPropertyFlags properties = allocation->type.propertyFlags;
  if (!(properties & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT)) return VK_ERROR_MEMORY_MAP_FAILED;
  VkResult result = real_MapMemory(device, handle, offset, size, flags, address);
  if (result == VK_SUCCESS && !(properties & VK_MEMORY_PROPERTY_HOST_COHERENT_BIT)) {
    if (!allocation->on_host) allocation->on_host = calloc(allocation->size, 1);
    allocation->on_device = (char *)*address - offset;
    *address = allocation->on_host + offset;
  }
  return result;
}

static VkResult copy_ranges(uint32_t count, const VkMappedMemoryRange *ranges, int to_device) {
  for (const VkMappedMemoryRange *range = ranges; range < ranges + count; range++) {
    Allocation *allocation = find(range->memory);
    if (!allocation->on_host) continue;
    char *host = allocation->on_host + range->offset;
    char *device = allocation->on_device + range->offset;
    size_t size = range->size == VK_WHOLE_SIZE ? allocation->size - range->offset : range->size;
    memcpy(to_device ? device : host, to_device ? host : device, size);
  }
  return VK_SUCCESS;
}

static VkResult mock_FlushMappedMemoryRanges(VkDevice device, uint32_t count,
                                             const VkMappedMemoryRange *ranges) {
  return copy_ranges(count, ranges, 1);
}

static VkResult mock_InvalidateMappedMemoryRanges(VkDevice device, uint32_t count,
                                                  const VkMappedMemoryRange *ranges) {
  return copy_ranges(count, ranges, 0);
}

// Losing the device

static atomic_int is_lost;

static VkResult mock_QueueSubmit2(VkQueue queue, uint32_t count, const VkSubmitInfo2 *work,
                                  VkFence fence) {
  if (is_lost) return VK_ERROR_DEVICE_LOST;
  if (!next_submission_hangs) return real_QueueSubmit2(queue, count, work, fence);
  is_lost = 1;
  return VK_SUCCESS;
}

// Waits in short steps, so that a loss ends a wait that has already begun.
static VkResult mock_WaitSemaphores(VkDevice device, const VkSemaphoreWaitInfo *wait,
                                    uint64_t nanoseconds) {
  const uint64_t step = 5 * 1000 * 1000;
  VkSemaphoreWaitInfo first = *wait;  // Lavapipe spins in a wait for any of several.
  first.semaphoreCount = 1;
  while (!is_lost) {
    VkResult result = real_WaitSemaphores(device, wait, 0);
    if (result != VK_TIMEOUT || nanoseconds == 0) return result;
    uint64_t slice = nanoseconds < step ? nanoseconds : step;
    real_WaitSemaphores(device, &first, slice);
    nanoseconds -= slice;
  }
  return loss_is_silent ? VK_SUCCESS : VK_ERROR_DEVICE_LOST;
}

static VkResult mock_GetSemaphoreCounterValue(VkDevice device, VkSemaphore semaphore,
                                              uint64_t *value) {
  if (!is_lost) return real_GetSemaphoreCounterValue(device, semaphore, value);
  *value = UINT64_MAX;
  return loss_is_silent ? VK_SUCCESS : VK_ERROR_DEVICE_LOST;
}

// The loader's entry points

static PFN_vkVoidFunction replace(const char *wanted, PFN_vkVoidFunction found);

static PFN_vkVoidFunction mock_GetDeviceProcAddr(VkDevice device, const char *name) {
  return replace(name, real_GetDeviceProcAddr(device, name));
}

static PFN_vkVoidFunction replace(const char *wanted, PFN_vkVoidFunction found) {
#define REPLACE(name)                        \
  if (found && !strcmp(wanted, "vk" #name)) { \
    real_##name = (PFN_vk##name)found;       \
    return (PFN_vkVoidFunction)mock_##name;  \
  }
  REPLACED(REPLACE)
  return found;
}

static void *from_real_driver(const char *name) {
  return dlsym(dlopen(getenv("MOCK_REAL"), RTLD_NOW), name);
}

PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
  PFN_vkGetInstanceProcAddr look_up = from_real_driver(__func__);
  // A later loader asks for these by name, and must not get the real driver's.
  if (!strncmp(name, "vk_icd", strlen("vk_icd"))) return NULL;
  return replace(name, look_up(instance, name));
}

PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name) {
  PFN_vkGetInstanceProcAddr look_up = from_real_driver(__func__);
  return replace(name, look_up(instance, name));
}

VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
  VkResult (*negotiate)(uint32_t *) = from_real_driver(__func__);
  return negotiate(version);
}
