// A Vulkan driver that lets wgpu open Mesa's compile-only AMD device (RADV_FORCE_FAMILY).
//
// That device compiles pipelines, but has no memory, queue or synchronisation. This driver forwards
// to RADV, keeps buffers in the host's memory, drops every command, and completes each submit at once.
// It declares the little of Vulkan that it needs, so that it builds without the headers.

#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, OUT_OF_HOST_MEMORY = -1, INITIALIZATION_FAILED = -3 };
enum { DEVICE_LOCAL = 1, HOST_VISIBLE = 2, HOST_COHERENT = 4, HOST_CACHED = 8 };

typedef struct { uint32_t type; const void *next; } Header;
typedef struct { Header header; uint64_t size; uint32_t type_index; } MemoryAllocateInfo;
typedef struct { uint64_t size, alignment; uint32_t type_bits; } MemoryRequirements;
typedef struct {
    uint32_t type_count;
    struct { uint32_t flags, heap; } types[32];
    uint32_t heap_count;
    struct { uint64_t size; uint32_t flags; } heaps[16];
} MemoryProperties;
typedef struct { Header header; MemoryProperties properties; } MemoryProperties2;

typedef void *(*Lookup)(void *handle, const char *name);
typedef struct { const char *name; void *function; } Override;

static Lookup radv_device_lookup;
static _Atomic uint64_t submits, handles;

static void *radv(const char *symbol) {
    static void *library;
    if (!library) library = dlopen("libvulkan_radeon.so", RTLD_NOW);
    return library ? dlsym(library, symbol) : NULL;
}

// One heap of 16 GiB, with one type of memory that serves every use.
static void memory_properties(void *adapter, MemoryProperties *properties) {
    *properties = (MemoryProperties){
        .type_count = 1,
        .types = {{.flags = DEVICE_LOCAL | HOST_VISIBLE | HOST_COHERENT | HOST_CACHED}},
        .heap_count = 1,
        .heaps = {{.size = 16ull << 30, .flags = DEVICE_LOCAL}},
    };
}

static void memory_properties_2(void *adapter, MemoryProperties2 *chain) {
    memory_properties(adapter, &chain->properties);
}

static void buffer_requirements(void *device, void *buffer, MemoryRequirements *requirements) {
    void (*ask)(void *, void *, MemoryRequirements *) =
        radv_device_lookup(device, "vkGetBufferMemoryRequirements");
    ask(device, buffer, requirements);
    requirements->type_bits = 1;
}

static int allocate(void *device, const MemoryAllocateInfo *info, void *allocator, void **memory) {
    *memory = calloc(1, info->size);
    return *memory ? SUCCESS : OUT_OF_HOST_MEMORY;
}

static void release(void *device, void *memory, void *allocator) { free(memory); }

static int map(void *device, char *memory, uint64_t offset, uint64_t size, int flags, void **data) {
    *data = memory + offset;
    return SUCCESS;
}

static int create_handle(void *device, void *info, void *allocator, uint64_t *handle) {
    *handle = handles += 16;
    return SUCCESS;
}

static int submit(void) {
    submits++;
    return SUCCESS;
}

// wgpu's timeline semaphore counts submits.
static int semaphore_value(void *device, uint64_t semaphore, uint64_t *value) {
    *value = submits;
    return SUCCESS;
}

static int succeed(void) { return SUCCESS; }

static void *device_lookup(void *device, const char *name);

static const Override OVERRIDES[] = {
    {"vkGetDeviceProcAddr", device_lookup},
    {"vkGetPhysicalDeviceMemoryProperties", memory_properties},
    {"vkGetPhysicalDeviceMemoryProperties2", memory_properties_2},
    {"vkGetPhysicalDeviceMemoryProperties2KHR", memory_properties_2},
    {"vkGetBufferMemoryRequirements", buffer_requirements},
    {"vkAllocateMemory", allocate},
    {"vkFreeMemory", release},
    {"vkMapMemory", map},
    {"vkCreateFence", create_handle},
    {"vkCreateSemaphore", create_handle},
    {"vkQueueSubmit", submit},
    {"vkGetSemaphoreCounterValue", semaphore_value},
    {"vkGetSemaphoreCounterValueKHR", semaphore_value},
    {"vkBeginCommandBuffer", succeed},
    {"vkBindBufferMemory", succeed},
    {"vkDestroyCommandPool", succeed},
    {"vkDestroyFence", succeed},
    {"vkDestroySemaphore", succeed},
    {"vkDeviceWaitIdle", succeed},
    {"vkEndCommandBuffer", succeed},
    {"vkGetFenceStatus", succeed},
    {"vkQueueWaitIdle", succeed},
    {"vkResetCommandPool", succeed},
    {"vkResetFences", succeed},
    {"vkUnmapMemory", succeed},
    {"vkUpdateDescriptorSets", succeed},
    {"vkWaitForFences", succeed},
    {"vkWaitSemaphores", succeed},
    {"vkWaitSemaphoresKHR", succeed},
};

// The function to use in place of RADV's `original`, which is null if RADV has none of that name.
static void *overridden(const char *name, void *original) {
    if (!original) return NULL;
    for (size_t i = 0; i < sizeof OVERRIDES / sizeof *OVERRIDES; i++) {
        if (!strcmp(name, OVERRIDES[i].name)) return OVERRIDES[i].function;
    }
    return strncmp(name, "vkCmd", 5) ? original : succeed;
}

static void *device_lookup(void *device, const char *name) {
    return overridden(name, radv_device_lookup(device, name));
}

// The entry points that the Vulkan loader calls.

int vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
    int (*negotiate)(uint32_t *) = radv(__func__);
    return negotiate ? negotiate(version) : INITIALIZATION_FAILED;
}

void *vk_icdGetInstanceProcAddr(void *instance, const char *name) {
    void *original = ((Lookup)radv(__func__))(instance, name);
    if (original && !strcmp(name, "vkGetDeviceProcAddr")) radv_device_lookup = original;
    return overridden(name, original);
}

void *vk_icdGetPhysicalDeviceProcAddr(void *instance, const char *name) {
    return ((Lookup)radv(__func__))(instance, name);
}
