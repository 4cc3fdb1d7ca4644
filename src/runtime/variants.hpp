#pragma once

#include "runtime/backend.hpp"

namespace tenslet::runtime {

/// What a kernel also derives from if its code depends on which operands share an allocation.
class HasVariants {
 public:
  /// Builds what the launch would otherwise wait for. Its addresses are only compared, so they
  /// may be made up.
  virtual void prepare_variant(const Launch& launch) const = 0;

 protected:
  ~HasVariants() = default;
};

}  // namespace tenslet::runtime
