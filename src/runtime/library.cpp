#include "runtime/library.hpp"

#include <dlfcn.h>
#include <link.h>

#include "base/check.hpp"

namespace tenslet::runtime {

std::optional<Library> Library::open(const std::string& name, std::string& reason) {
  if (void* handle = dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) return Library(handle);
  reason = dlerror();
  return std::nullopt;
}

std::string Library::path() const {
  link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

void* Library::address_of(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail<DeviceError>("{} has no function {}", path(), name);
  return address;
}

}  // namespace tenslet::runtime
