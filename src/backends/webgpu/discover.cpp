#include "backends/webgpu/discover.hpp"

#include <utility>

#include <tenslet/error.hpp>

#include "backends/webgpu/backend.hpp"

namespace tenslet::webgpu {

runtime::Discovery discover() {
  const Configuration configuration = Configuration::from_environment();
  runtime::Discovery found;
  try {
    for (Adapter& adapter : find_adapters(configuration)) {
      found.backends.push_back(make_backend(std::move(adapter), configuration));
    }
  } catch (const Error& error) {
    found.reason = error.what();
  }
  return found;
}

}  // namespace tenslet::webgpu
