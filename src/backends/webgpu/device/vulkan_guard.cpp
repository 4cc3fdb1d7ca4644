#include "backends/webgpu/device/vulkan_guard.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <limits>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

namespace tenslet::webgpu {
namespace {

// The little of Vulkan that is needed, so that building needs none of its headers.
using Result = std::int32_t;
using Function = void (*)();
using Lookup = Function (*)(void* instance_or_device, const char* name);
constexpr Result success = 0;
constexpr Result device_lost = -4;

enum Guarded : std::uint8_t {
  queue_submit,
  wait_semaphores,
  wait_semaphores_khr,
  semaphore_value,
  semaphore_value_khr,
  wait_for_fences,
  fence_status,
  guarded_count,
};
constexpr std::array<const char*, guarded_count> names{"vkQueueSubmit",
                                                       "vkWaitSemaphores",
                                                       "vkWaitSemaphoresKHR",
                                                       "vkGetSemaphoreCounterValue",
                                                       "vkGetSemaphoreCounterValueKHR",
                                                       "vkWaitForFences",
                                                       "vkGetFenceStatus"};

/// The loader's own, which serve every instance and driver.
constinit std::atomic<Lookup> find_for_instance = nullptr;
constinit std::atomic<Lookup> find_for_device = nullptr;
constinit std::atomic<Result (*)(void*)> wait_until_idle = nullptr;
constinit std::array<std::atomic<Function>, guarded_count> originals{};

struct Failure {
  Guarded function = queue_submit;
  Result result = success;
};
thread_local constinit Failure failure;
thread_local constinit bool is_making_instance = false;

/// After a failure, all of these succeed until it has been taken.
template <Guarded function, class... Arguments>
Result call_guarded(void* queue_or_device, Arguments... arguments) {
  if (failure.result == success) {
    const auto call = reinterpret_cast<Result (*)(void*, Arguments...)>(originals[function].load());
    const Result result = call(queue_or_device, arguments...);
    if (result >= success) return result;
    failure = {function, result};
  }
  // wgpu frees what finished work has used, so the work must really be over. On a lost device,
  // Vulkan promises that this wait ends.
  if (function != queue_submit) wait_until_idle.load()(queue_or_device);
  return success;
}

template <Guarded function>
Result read_semaphore(void* device, std::uint64_t semaphore, std::uint64_t* value) {
  const Result result = call_guarded<function>(device, semaphore, value);
  if (failure.result != success) *value = std::numeric_limits<std::uint64_t>::max();
  return result;
}

template <class Stand>
Function erased(Stand* stand_in) {
  return reinterpret_cast<Function>(stand_in);
}

Function guarded_for_device(void* device, const char* name) {
  using std::uint32_t;
  using std::uint64_t;
  const std::array<Function, guarded_count> stand_ins{
      erased(call_guarded<queue_submit, uint32_t, const void*, uint64_t>),
      erased(call_guarded<wait_semaphores, const void*, uint64_t>),
      erased(call_guarded<wait_semaphores_khr, const void*, uint64_t>),
      erased(read_semaphore<semaphore_value>),
      erased(read_semaphore<semaphore_value_khr>),
      erased(call_guarded<wait_for_fences, uint32_t, const void*, uint32_t, uint64_t>),
      erased(call_guarded<fence_status, uint64_t>)};
  const Function found = find_for_device.load()(device, name);
  for (std::size_t at = 0; found != nullptr && at < names.size(); ++at) {
    if (std::string_view(name) == names[at] && originals[at] != nullptr) return stand_ins[at];
  }
  return found;
}

Function guarded_for_instance(void* instance, const char* name) {
  const Lookup find = find_for_instance;
  const Function found = find(instance, name);
  if (found == nullptr || std::string_view(name) != "vkGetDeviceProcAddr") return found;
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (const Function original = find(instance, names[at])) originals[at] = original;
  }
  wait_until_idle = reinterpret_cast<Result (*)(void*)>(find(instance, "vkDeviceWaitIdle"));
  find_for_device = reinterpret_cast<Lookup>(found);
  return erased(guarded_for_device);
}

void* guarded_dlsym(void* library, const char* name) {
  void* found = ::dlsym(library, name);
  if (found == nullptr || !is_making_instance) return found;
  if (std::string_view(name) != "vkGetInstanceProcAddr") return found;
  find_for_instance = reinterpret_cast<Lookup>(found);
  return reinterpret_cast<void*>(guarded_for_instance);
}

/// The entry of a library's global offset table through which it calls `symbol`, or null.
std::uintptr_t* import_slot(void* library, std::string_view symbol) {
  link_map* map = nullptr;
  if (::dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) return nullptr;
  std::array<std::uintptr_t, DT_NUM> values{};
  for (const ElfW(Dyn)* entry = map->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag >= 0 && entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_val;
  }
  // Some loaders turn these into addresses, and others leave them as offsets.
  const auto address_of = [&](int tag) {
    return values[tag] < map->l_addr ? values[tag] + map->l_addr : values[tag];
  };
  const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(address_of(DT_SYMTAB));
  const auto* strings = reinterpret_cast<const char*>(address_of(DT_STRTAB));
  for (const auto& [table, bytes] : {std::pair(DT_RELA, DT_RELASZ), {DT_JMPREL, DT_PLTRELSZ}}) {
    const std::span relocations(reinterpret_cast<const ElfW(Rela)*>(address_of(table)),
                                values[bytes] / sizeof(ElfW(Rela)));
    for (const ElfW(Rela) & relocation : relocations) {
      if (&strings[symbols[ELF64_R_SYM(relocation.r_info)].st_name] != symbol) continue;
      return reinterpret_cast<std::uintptr_t*>(map->l_addr + relocation.r_offset);
    }
  }
  return nullptr;
}

std::uintptr_t page_of(std::uintptr_t address) {
  return address & ~static_cast<std::uintptr_t>(::getpagesize() - 1);
}

/// Whether the loader has made a slot read-only, as it does once it has relocated a library.
bool is_read_only(std::uintptr_t* slot) {
  const auto covers = [](dl_phdr_info* library, std::size_t, void* place) {
    const auto address = reinterpret_cast<std::uintptr_t>(place);
    for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
      const std::uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      const std::uintptr_t end = page_of(start + segment.p_memsz);
      if (segment.p_type == PT_GNU_RELRO && address >= start && address < end) return 1;
    }
    return 0;
  };
  return ::dl_iterate_phdr(covers, slot) != 0;
}

bool protect(const std::uintptr_t* slot, int access) {
  const std::uintptr_t page = page_of(reinterpret_cast<std::uintptr_t>(slot));
  return ::mprotect(reinterpret_cast<void*>(page), ::getpagesize(), access) == 0;
}

constinit std::mutex slot_mutex;

}  // namespace

VulkanGuard::VulkanGuard(void* wgpu) : slot_(import_slot(wgpu, "dlsym")) {
  slot_mutex.lock();
  is_read_only_ = slot_ != nullptr && is_read_only(slot_);
  if (is_read_only_ && !protect(slot_, PROT_READ | PROT_WRITE)) slot_ = nullptr;
  if (slot_ == nullptr) return;
  is_making_instance = true;
  original_ = std::atomic_ref(*slot_).exchange(reinterpret_cast<std::uintptr_t>(guarded_dlsym));
}

VulkanGuard::~VulkanGuard() {
  is_making_instance = false;
  if (slot_ != nullptr) {
    std::atomic_ref(*slot_).store(original_);
    if (is_read_only_) protect(slot_, PROT_READ);
  }
  slot_mutex.unlock();
}

std::optional<std::string> take_vulkan_failure() {
  if (failure.result == success) return std::nullopt;
  const Failure taken = std::exchange(failure, {});
  return fmt::format("{} failed with {}", names[taken.function],
                     taken.result == device_lost ? "VK_ERROR_DEVICE_LOST"
                                                 : fmt::format("Vulkan's error {}", taken.result));
}

}  // namespace tenslet::webgpu
