#include "backends/webgpu/device/vulkan_guard.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "backends/webgpu/device/vulkan_hooks.hpp"

namespace tenslet::webgpu {
namespace {

thread_local constinit bool is_making_instance = false;

void* guarded_dlsym(void* library, const char* name) {
  void* found = ::dlsym(library, name);
  if (found == nullptr || !is_making_instance) return found;
  return std::string_view(name) == "vkGetInstanceProcAddr" ? with_hooks(found) : found;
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

}  // namespace tenslet::webgpu
