#include "backends/cuda/modules.hpp"

#include <algorithm>

namespace tenslet::cuda {

Modules::Slot& Modules::slot_of(const std::string& source) {
  const std::lock_guard lock(mutex_);
  return slots_.try_emplace(source, context_).first->second;
}

CUfunction Modules::load(const Step& step) {
  Slot& slot = slot_of(step.source());
  const std::lock_guard lock(slot.mutex);
  if (slot.function != nullptr) return slot.function;

  const Binary binary = supplier_(step);
  if (!binary.cached) count_compile_();
  const Current driver(*context_);
  driver->load_module(slot.module.receive(), binary.cubin.data());
  CUfunction function = nullptr;
  driver->get_function(&function, slot.module.get(), step.name.c_str());

  // Steps with one source may ask for different amounts, so opt in to all that there is. This is
  // only a ceiling: occupancy follows what a launch asks for.
  int static_bytes = 0;
  driver->get_function_attribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function);
  driver->set_function_attribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                 target_.shared_bytes - static_bytes);
  if (step.prefers_l1) {
    const int needed = step.resident_blocks * (static_bytes + target_.reserved_shared_bytes());
    driver->set_function_attribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                   std::min(100 * needed / target_.shared_bytes + 1, 100));
  }
  slot.function = function;
  return function;
}

}  // namespace tenslet::cuda
