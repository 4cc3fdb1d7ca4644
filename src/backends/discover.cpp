// The one file that names the concrete back ends.
#include "runtime/backend.hpp"

namespace tenslet::runtime {

Discovery discover(DeviceKind kind) {
  switch (kind) {
    default:
      return {.reason = "this version of Tenslet has no back end for it"};
  }
}

}  // namespace tenslet::runtime
